"""Compositions: chains and batches."""

from pgsquehub.migrations.files import ROOT
from pgsquehub.migrations.statements import run_files

revision = "0002"
down_revision = "0001"

UPGRADE = [str(path.relative_to(ROOT)) for path in sorted(ROOT.glob("sql/compositions/*.sql"))]
DOWNGRADE = ["sql/uninstall/compositions.sql"]


def upgrade() -> None:
    run_files(UPGRADE)


def downgrade() -> None:
    run_files(DOWNGRADE)
