"""Alembic's entry point, for the `alembic` command and for `pgsquehub.migrations`."""

import sys

from alembic import context

from pgsquehub.errors import QueueError
from pgsquehub.migrations.environment import run_revisions

try:
    run_revisions(context.config.attributes.get("url"))
except QueueError as error:
    if context.config.cmd_opts is None:
        raise
    sys.exit(f"Error: {error}")  # The command line gets one line, not a traceback.
