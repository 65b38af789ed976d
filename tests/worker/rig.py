"""A store, a ledger and real worker processes, for one scenario."""

import itertools
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

import psutil

from pgsquehub import Queue
from tests.support.processes import Spawned
from tests.support.waiting import wait_until
from tests.worker.app import Threaded

APP = "tests.worker.app"
NO_POLLING = ("--sleep", 600)


class Entry(NamedTuple):
    tag: str
    pid: int
    attempt: int
    at: float  # on the monotonic clock


class Rig(ExitStack):
    def __init__(self, folder, url):
        super().__init__()
        self.folder = folder
        self.namespace = uuid.uuid4().hex
        self.is_redis = url.startswith("redis")
        self.processes = []
        (folder / "ledger").touch()
        self.use(url)

    def use(self, url):
        """Moves to another store."""
        self.url = url
        self.queue = self.connect(url)

    def connect(self, url, **options):
        return self.enter_context(Queue(url, namespace=self.namespace, **options))

    def job(self, tag, act="", seconds=0, kind=Threaded):
        return kind(str(self.folder), str(tag), act, seconds)

    def dispatch(self, tag, act="", seconds=0, kind=Threaded, **options):
        return self.queue.dispatch(self.job(tag, act, seconds, kind), **options)

    def hold(self, tag, act="", kind=Threaded, **options):
        """Dispatches a job that runs until `let_go`."""
        return self.dispatch(tag, act, None, kind, **options)

    def let_go(self, *tags):
        for tag in tags:
            (self.folder / f"{tag}.go").touch()

    def spawn(self, *arguments, url=None, env=None):
        variable = "PGSQUEHUB_REDIS_URL" if self.is_redis else "PGSQUEHUB_DATABASE_URL"
        env = {variable: url or self.url, "PGSQUEHUB_REDIS_NAMESPACE": self.namespace, **(env or {})}
        process = Spawned(arguments, self.folder / f"output{len(self.processes)}", env, self.folder)
        self.processes.append(process)
        self.callback(process.kill_group)
        return process

    def work(self, *flags, app=APP, **options):
        """Starts `pgsquehub work`, and waits until it is working."""
        process = self.spawn("work", app, *flags, **options)
        process.wait_for_output("Working on")
        return process

    def drain(self, *flags, **options):
        """Runs `pgsquehub drain` to a clean end, and gives its output."""
        process = self.spawn("drain", APP, *flags, **options)
        assert process.finish() == 0
        return process.output

    def starts(self, tag=None):
        return self._entries("start", tag)

    def ends(self, tag=None):
        return self._entries("end", tag)

    def started(self, tag=None, times=1, within=30):
        """Waits for that many starts, and gives the last of them."""
        return wait_until(lambda: self.starts(tag)[times - 1 :], within, message=f"{tag} to start")[0]

    def ended(self, tag=None, times=1, within=30):
        return wait_until(lambda: self.ends(tag)[times - 1 :], within, message=f"{tag} to end")[0]

    def attempts(self, tag):
        return [entry.attempt for entry in self.starts(tag)]

    def count(self, *states):
        return sum(getattr(status, state) for status in self.queue.status() for state in states)

    def settled(self, timeout=30):
        """Waits until the store holds no job, and gives the failed ones."""
        wait_until(
            lambda: not self.count("ready", "delayed", "reserved"),
            timeout,
            interval=0.03,
            message=self.queue.status,
        )
        return self.queue.failed.list()

    def _entries(self, event, tag):
        rows = (line.split("|") for line in (self.folder / "ledger").read_text().split("\n")[:-1])
        return [
            Entry(row[1], int(row[2]), int(row[3]), float(row[4]))
            for row in rows
            if row[0] == event and (tag is None or row[1] == str(tag))
        ]


def side_by_side(*cases, stores=("database", "redis")):
    """Runs a test for each store and case at once, each with a rig of its own, since they mostly wait.

    A tuple is a case of several arguments.
    """

    def decorate(scenario):
        def run(rig, case):
            try:
                scenario(rig, *(case if isinstance(case, tuple) else [case]))
            except BaseException as error:
                error.add_note(f"On {'redis' if rig.is_redis else 'database'}, in the case {case}")
                for process in rig.processes:
                    error.add_note(f"--- pgsquehub {' '.join(process.args[3:])}\n{process.output[-3000:]}")
                raise

        def test(make_rig):
            runs = [(make_rig(store), case) for store, case in itertools.product(stores, cases or [()])]
            with ThreadPoolExecutor(len(runs)) as pool:
                for future in [pool.submit(run, *arguments) for arguments in runs]:
                    future.result()

        return test

    return decorate


on_each_store = side_by_side()
on_postgres = side_by_side(stores=["database"])


def children_of(process, count):
    """Waits until a supervisor has that many children working."""
    wait_until(lambda: process.output.count("Working on") >= count, 30)
    return psutil.Process(process.pid).children()


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def stays_true(condition, seconds):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert condition()
        time.sleep(0.02)
