"""`pgsquehub demo`"""

import click

from pgsquehub.cli.numbers import Between


@click.command()
@click.option(
    "--speed",
    type=Between(0.1, 100),
    default=1.0,
    show_default=True,
    metavar="FACTOR",
    help="How fast the demo's slow jobs go.",
)
def demo(speed: float) -> None:
    """Watch real jobs run on a throwaway PostgreSQL."""
    from pgsquehub.demo.show import run

    run(speed)
