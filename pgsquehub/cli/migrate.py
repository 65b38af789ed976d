"""`pgsquehub migrate`"""

import click


@click.command()
@click.option("--url", help="The database. Default: PGSQUEHUB_DATABASE_URL, else DATABASE_URL.")
@click.option("--sql", is_flag=True, help="Print the SQL for someone else to run, and connect to nothing.")
@click.option("--since", metavar="REVISION", help="With --sql: the revision that the database has now.")
def migrate(url: str | None, sql: bool, since: str | None) -> None:
    """Install or upgrade the schema in PostgreSQL."""
    if since is not None and not sql:
        raise click.UsageError("--since goes with --sql. Otherwise the database is asked for its revision.")

    from pgsquehub.backends.postgres.url import conninfo, describe, url_from_environment
    from pgsquehub.migrations import upgrade, upgrade_sql

    if sql:
        click.echo(upgrade_sql(since=since or "base"), nl=False)
        return
    url = url_from_environment() if url is None else url
    upgrade(url)
    click.echo(f"The schema in {describe(conninfo(url))} is up to date.")
