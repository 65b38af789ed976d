"""A worker that has the process to itself, and so can end handlers by ending the process."""

import logging
import os
import sys
import threading

from pgsquehub.worker.worker import Worker

logger = logging.getLogger("pgsquehub.worker")

_WIND_UP_LIMIT, _HURRIED_LIMIT = 10.0, 1.0  # seconds, after the grace and after a second signal


class ProcessWorker(Worker):
    owns_process = True

    def _on_signal(self, is_repeated: bool) -> None:
        super()._on_signal(is_repeated)
        # For when a handler blocks the loop, so that the orderly stop never gets its turn.
        limit = _HURRIED_LIMIT if is_repeated else self.settings.grace + _WIND_UP_LIMIT
        timer = threading.Timer(limit, _give_up)
        timer.daemon = True
        timer.start()


def _give_up() -> None:
    logger.error("Stopped: signal, without settling. Unfinished jobs run again when their leases expire")
    os._exit(1)


def replace_process() -> None:
    """Start this command afresh under the same process id, which ends every thread."""
    logger.warning("Replacing this process, to be rid of a stuck handler")
    sys.stdout.flush()
    sys.stderr.flush()
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
