"""`pgsquehub demo`"""

import click


@click.command()
@click.option(
    "--speed",
    type=click.FloatRange(0.1, 100),
    default=1.0,
    show_default=True,
    metavar="FACTOR",
    help="How fast the demo's slow jobs go.",
)
def demo(speed: float) -> None:
    """Watch real jobs run on a throwaway PostgreSQL."""
    from pgsquehub.demo.show import run

    run(speed)
