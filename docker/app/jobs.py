"""What the compose file's workers run. Put your own jobs here, or name another folder in APP_FOLDER."""

import logging

from pgsquehub import Job, Queue

queue = Queue()  # from the environment


class Greet(Job):
    name: str

    def handle(self) -> None:
        logging.getLogger(__name__).info("Hello, %s", self.name)
