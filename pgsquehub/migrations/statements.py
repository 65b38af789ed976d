"""Sends SQL through Alembic exactly as it is written."""

from collections.abc import Iterable

from alembic import op
from alembic.runtime.migration import MigrationContext

from pgsquehub.migrations.files import read_sql

SCHEMA = "pgsquehub"

# The lock makes migrations take turns, and ends with the transaction, so it is safe behind a pooler.
# CREATE SCHEMA IF NOT EXISTS would ask for a privilege on the database even when the schema is there.
PREPARE = f"""\
DO $$
BEGIN
    IF pg_catalog.current_setting('server_version_num')::integer < 150000 THEN
        RAISE 'pgsquehub needs PostgreSQL 15 or later, not %', pg_catalog.current_setting('server_version');
    END IF;
    PERFORM pg_catalog.pg_advisory_xact_lock({int.from_bytes(b"pgsqmigr")});
    IF NOT EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = '{SCHEMA}') THEN
        CREATE SCHEMA {SCHEMA};
    END IF;
END
$$;"""


def send(context: MigrationContext, sql: str) -> None:
    """Unlike `op.execute`, this gives no meaning to % and :, and leaves tabs alone."""
    if context.as_sql:
        context.impl.static_output(sql)
    else:
        assert context.connection is not None
        context.connection.exec_driver_sql(sql, execution_options={"no_parameters": True})


def run_files(names: Iterable[str]) -> None:
    """The body of a revision's `upgrade` and `downgrade`."""
    for name in names:
        send(op.get_context(), f"-- {name}\n\n{read_sql(name)}")
