"""The queue: jobs, leases and failed jobs."""

from pgsquehub.migrations.files import ROOT
from pgsquehub.migrations.statements import run_files

revision = "0001"
down_revision = None

UPGRADE = [str(path.relative_to(ROOT)) for path in sorted(ROOT.glob("sql/queue/*.sql"))]
DOWNGRADE = ["sql/uninstall/queue.sql"]


def upgrade() -> None:
    run_files(UPGRADE)


def downgrade() -> None:
    run_files(DOWNGRADE)
