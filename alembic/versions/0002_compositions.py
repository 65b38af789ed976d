"""Compositions: chains and batches."""

from pgsquehub.migrations.statements import run_files

revision = "0002"
down_revision = "0001"

UPGRADE = [
    "sql/compositions/01_tables.sql",
    "sql/compositions/02_create.sql",
    "sql/compositions/03_advance.sql",
    "sql/compositions/04_cancel.sql",
    "sql/compositions/05_operate.sql",
]
DOWNGRADE = ["sql/uninstall/compositions.sql"]


def upgrade() -> None:
    run_files(UPGRADE)


def downgrade() -> None:
    run_files(DOWNGRADE)
