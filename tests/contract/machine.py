"""The state machine's rules. Each acts on a store and on the model, and compares what they say.

No rule has a precondition: one with nothing to act on does nothing. A store may start jobs that fell due
together in any order, and Hypothesis rejects a test whose choices depend on that.
"""

import asyncio
import itertools
from collections import Counter
from datetime import UTC, datetime

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from pgsquehub import Batch, Chain, Debounce, Limit
from pgsquehub.contract import operations
from tests.contract import histories
from tests.contract.consumer import INSTANT, LEASE, Consumer, label_of
from tests.contract.histories import QUEUES, WORKERS, chosen, picks
from tests.contract.jobs import Note
from tests.contract.model import Model, ModelComposition, ModelGroup, ModelJob, leaves
from tests.contract.model_job_info import check_job_info, check_members
from tests.contract.model_worker import DELAY, ModelWorker
from tests.contract.store_helpers import SLACK, let_time_pass
from tests.contract.stores import vacuum_jobs

SOON = 0.03
_EXPIRES = {None: None, "far": 2 * DELAY, "soon": SOON, "past": datetime(2020, 1, 1, tzinfo=UTC)}


class SweepClock:
    """The time by which a PostgreSQL session paces its sweeps, so that the machine's load has no say.

    It leaps ahead for a demand that is woken, which makes a sweep due. For any other it falls back, which
    makes the session use its cursors.
    """

    now = 0

    def monotonic(self):
        return self.now


class StoreMachine(RuleBasedStateMachine):
    def __init__(self, queue, kind, clock, replies):
        super().__init__()
        self.queue, self.consumer, self.kind = queue, Consumer(queue), kind
        self.clock, self.replies = clock, replies
        self.connection = queue.connections.known(None)
        self.loop = asyncio.Runner()
        self.model = Model()
        self.workers = {name: ModelWorker(name, self.connection.backend.session(), self) for name in WORKERS}
        self.labels = itertools.count()
        self.handles = {}  # by the model's composition
        self.jobs_by_id = {}  # every one whose id has been seen
        self.tokens = set()
        self.left_out = ()

    def teardown(self):
        for worker in self.workers.values():
            self.loop.run(worker.session.aclose())
        self.loop.close()

    def send(self, session, operation):
        demand = operation.arguments[0].demand if operation.name == "exchange" else None
        self.clock.now += 10**6 if demand and demand.woken else -1
        reply = self.loop.run(session.arun(operation))
        if demand and reply.jobs:
            self.replies["complete" if reply.is_complete else "incomplete"] += 1
        return reply

    def learn_id(self, job, job_id):
        assert job.id in (None, job_id)
        assert self.jobs_by_id.setdefault(job_id, job) is job
        job.id = job_id

    def learn_token(self, token):
        assert token not in self.tokens
        self.tokens.add(token)

    def without_lease(self, expired):
        """Those of some expired jobs whose token the store no longer takes."""
        ids, tokens = [job.id for job in expired], [job.token for job in expired]
        lost = self.consumer.run(operations.renew(ids, tokens, INSTANT)).lost if expired else []
        return [job for job in expired if job.id in lost]

    def held_by(self, name):
        return [job for _, job in self.workers[name].held()]

    def notice_expiries(self):
        """A store may end an overdue job at any moment. Gives those that it has ended since the last look."""
        if not (overdue := [job for job in self.model.jobs.values() if job.may_be_overdue]):
            return []
        labels = {label_of(info) for info in self.consumer.search(states=("delayed", "ready", "reserved"))}
        ended = [job for job in overdue if job.label not in labels]
        for job in ended:
            self.end_overdue(job)
        return ended

    def end_overdue(self, job):
        """One that had also been cancelled may end in either state."""
        is_cancelled = job.is_doomed and self.consumer.find(job.id).state == "cancelled"
        self.model.end(job, "cancelled" if is_cancelled else "expired")

    def new_job(self, queue, options, tags=()):
        options = {name: value for name, value in options.items() if name not in self.left_out}
        return ModelJob(next(self.labels), queue, tags=tags, **options)

    # Producers

    @rule(
        queue=histories.queues,
        drawn=st.lists(histories.keyed_job_options, min_size=1, max_size=4),
        is_due=histories.mostly_true,
        tags=histories.tags,
    )
    def dispatch(self, queue, drawn, is_due, tags=()):
        jobs = [self.new_job(queue, options, tags) for options in drawn]
        delay = 0 if is_due else DELAY
        # A debounced job has its own wait, and a call with a delay cannot have one.
        has_debounce = any(job.debounce for job in jobs)
        keys = {job.label: job.unique for job in jobs}
        debounces = {job.label: job.debounce and Debounce(job.debounce, wait=delay) for job in jobs}
        ids = self.queue.dispatch_many(
            [Note(job.label) for job in jobs],
            delay=0 if has_debounce else delay,
            debounce=lambda note: debounces[note.label],
            unique=lambda note: keys[note.label],
            tags=tags,
            **options_for(jobs),
        )
        for job, job_id in zip(jobs, ids, strict=True):
            holder = self.model.holder_of(job.unique) or self.model.waiting_with(job.debounce)
            # One that is overdue must give up a unique key, unless it came in this very call.
            if (
                holder
                and holder.may_be_overdue
                and (job_id != holder.id or (job.unique and holder not in jobs))
            ):
                self.end_overdue(holder)
            if holder := self.model.holder_of(job.unique):
                assert job_id == holder.id
            else:
                is_delayed = delay and (job.debounce or not has_debounce)
                self.learn_id(self.model.dispatch(job, "delayed" if is_delayed else "ready"), job_id)
        self.notice_expiries()

    @rule(
        queue=histories.queues,
        tree=histories.trees,
        follow_ups=st.sets(st.sampled_from(["on_success", "on_failure", "on_finish"])),
    )
    def compose(self, queue, tree, follow_ups):
        def modelled(node):
            if isinstance(node, ModelGroup):
                return ModelGroup(node.kind, list(map(modelled, node.members)))
            return self.new_job(queue, node)

        def real(node):
            if isinstance(node, ModelJob):
                return Note(node.label)
            return (Chain if node.kind == "chain" else Batch)(map(real, node.members))

        root = modelled(tree)
        composition = ModelComposition(root, {name: modelled({}) for name in sorted(follow_ups)})
        self.handles[composition] = getattr(self.queue, root.kind)(
            real(root).members,
            **options_for(leaves(root)),
            **{name: real(job) for name, job in composition.follow_ups.items()},
        )
        self.model.compose(composition)

    # Workers

    @rule(name=histories.workers, trip=histories.trips)
    def exchange(self, name, trip):
        self.workers[name].exchange(trip)

    @rule(name=histories.workers, trips=st.lists(histories.trips, min_size=2, max_size=4))
    def work(self, name, trips):
        """Several exchanges in a row, so that most histories get somewhere."""
        for trip in trips:
            self.exchange(name, trip)

    @rule(
        name=histories.workers, queue=histories.queues, backlog=histories.backlogs, trips=histories.busy_trips
    )
    def work_through_a_backlog(self, name, queue, backlog, trips):
        """A busy worker takes a few jobs at a time and is not woken, so it relies on its cursors."""
        self.dispatch(queue, backlog, is_due=True)
        queues = sorted(QUEUES, key=lambda other: other != queue)
        for index, trip in enumerate(trips):
            self.exchange(name, trip._replace(demand=trip.demand | {"queues": queues, "woken": index == 0}))

    @initialize(left_out=histories.left_out, backlog=histories.backlogs, trips=histories.busy_trips)
    def begin_with_a_backlog(self, left_out, backlog, trips):
        """Hypothesis leaves some rules out of each history, and none should go without this one."""
        self.left_out = left_out
        self.work_through_a_backlog("first", "a", backlog, trips)

    @rule(
        name=histories.workers,
        steps=st.lists(st.tuples(histories.job_options, histories.trips), min_size=2, max_size=3),
    )
    def debounce_while_working(self, name, steps):
        """Left to chance, a dispatch seldom meets a job with its key that is running."""
        for options, trip in steps:
            self.dispatch("c", [options | {"debounce": "x"}], is_due=True)
            self.exchange(name, trip._replace(demand=histories.ALL_OF_C))

    @rule(
        name=histories.workers,
        drawn=st.lists(histories.keyed_job_options, min_size=2, max_size=4),
        lost=st.lists(picks, min_size=1, max_size=2),
        trip=histories.trips,
    )
    def hold_jobs_past_their_expiry(self, name, drawn, lost, trip):
        """Then the worker loses some and settles some, and others ask for their keys."""
        if "expiry" in self.left_out:
            return
        self.dispatch("c", [options | {"expiry": "soon"} for options in drawn], is_due=True)
        self.exchange(name, histories.Trip(demand=histories.ALL_OF_C))
        let_time_pass(self.consumer, SOON + SLACK)
        for job in self.model.jobs.values():
            job.expiry = "past" if job.expiry == "soon" else job.expiry
        self.expire_or_renew(name, lost, expire=True)
        self.dispatch("c", drawn, is_due=True)
        self.exchange(name, trip)
        self.retry_by_hand(pick=0)

    @rule(name=histories.workers, drawn=st.lists(picks, min_size=1, max_size=4), expire=histories.mostly_true)
    def expire_or_renew(self, name, drawn, expire):
        if not (reservations := self.workers[name].reservations[-8:]):
            return
        by_id = {held.id: (held, job) for held, job in (chosen(reservations, pick) for pick in drawn)}
        tokens = [held.token for held, _ in by_id.values()]
        reply = self.consumer.run(operations.renew(list(by_id), tokens, INSTANT if expire else LEASE))
        renewed = [job for held, job in by_id.values() if job.token == held.token]
        assert set(reply.lost) == by_id.keys() - {job.id for job in renewed}
        assert set(reply.cancelled) == {job.id for job in renewed if job.is_in_cancelled_composition}
        assert set(reply.interrupted) == {job.id for job in renewed if job.is_interrupted}
        for job in renewed:
            job.state = "lease_expired" if expire else "reserved"

    @rule(name=histories.named_workers, trip=histories.trips, pick=picks)
    def undo_exchange(self, name, trip, pick):
        worker = self.workers[name]
        worker.exchange(trip)
        if not worker.demands:
            return
        demand = chosen(worker.demands[-2:], pick)
        jobs = [job for job in self.held_by(name) if job.reserved_by == (name, demand.number)]
        undo = operations.undo_exchange(name, demand.number, list(demand.queues))
        count = self.send(worker.session, undo)
        # It may miss some, but among so few only those whose leases have expired.
        expired = [job for job in jobs if job.state == "lease_expired"]
        undone = [job for job in jobs if job not in expired] + self.without_lease(expired)
        assert count == len(undone)
        for job in undone:
            self.model.release(job, refund=1)

    @rule(name=histories.named_workers)
    def expire_worker(self, name):
        jobs = self.held_by(name)
        count = self.consumer.run(operations.expire_worker(name, list(QUEUES)))
        # A store may or may not count the leases that had expired already.
        assert sum(job.state == "reserved" for job in jobs) <= count <= len(jobs)
        for job in jobs:
            job.state = "lease_expired"

    @rule(name=histories.named_workers, demand=histories.demands, times=st.integers(1, 3), confirm=picks)
    def crash_again_and_again(self, name, demand, times, confirm):
        """Only a job that is lost more than once shows all that its marks are for."""
        for _ in range(times):
            self.exchange(name, histories.Trip(demand=demand | {"woken": True, "recover_until": None}))
            self.exchange(name, histories.Trip(starting=[confirm]))
            self.expire_worker(name)

    @rule(limit=st.sampled_from([100, 1]))
    def collect_expired(self, limit):
        # A store may come to a cancelled parent before or after its children, so such a one goes first.
        for job in self.model.in_state("lease_expired"):
            if job.is_doomed and job.descendants:
                assert self.queue.cancel(job.id) == self.model.cancel_jobs([job], interrupt=False)
        expired = self.model.in_state("lease_expired")
        holding_up = [job for job in expired if job.limit or job.is_doomed]
        count = self.consumer.run(operations.collect_expired(limit))
        collected = self.without_lease(expired)
        assert count == len(collected) == min(limit, len(holding_up))
        for job in collected:
            assert job in holding_up
            self.model.collect(job)

    @rule(limit=st.sampled_from([100, 1]))
    def expire_jobs(self, limit):
        overdue = sum(job.may_be_overdue for job in self.model.jobs.values())
        count = self.consumer.run(operations.expire_jobs(limit))
        assert count == len(self.notice_expiries()) == min(limit, overdue)

    # Operators, and time

    @rule(pick=picks, interrupt=st.booleans())
    def cancel_job(self, pick, interrupt):
        if self.jobs_by_id:
            job = chosen(list(self.jobs_by_id.values()), pick)
            assert self.queue.cancel(job.id, interrupt=interrupt) == self.model.cancel_jobs([job], interrupt)

    @rule(
        name=histories.named_workers,
        drawn=st.lists(picks, min_size=1, max_size=4),
        expire=st.booleans(),
        trip=histories.trips,
    )
    def interrupt_a_workers_jobs(self, name, drawn, expire, trip):
        held = self.held_by(name)
        jobs = list(dict.fromkeys(chosen(held, pick) for pick in drawn if held))
        count = self.consumer.run(operations.cancel_jobs([job.id for job in jobs], True))
        assert count == self.model.cancel_jobs(jobs, interrupt=True)
        self.expire_or_renew(name, drawn, expire)
        self.exchange(name, trip)

    @rule(filters=histories.filters, interrupt=st.booleans())
    def cancel_all_that_match(self, filters, interrupt):
        jobs = matching(self.model.jobs.values(), **filters)
        count = self.queue.cancel_jobs(**filters, interrupt=interrupt)
        assert count == self.model.cancel_jobs(jobs, interrupt)

    @rule(filters=histories.filters, retry=histories.mostly_true)
    def retry_or_forget_all_that_match(self, filters, retry):
        self.expire_jobs(100)  # an overdue job may end or be replaced, and no id would tell which
        records = matching(self.model.failed, **filters)
        assert (self.queue.retry_jobs if retry else self.queue.forget_jobs)(**filters) == len(records)
        for record in records:
            (self.model.retry if retry else self.model.forget)(record)

    @rule(pick=picks)
    def cancel_composition(self, pick):
        if self.handles:
            composition = chosen(list(self.handles), pick)
            assert self.handles[composition].cancel() == self.model.cancel(composition)

    @rule(tree=histories.trees, name=histories.named_workers, then_collect=st.booleans())
    def cancel_a_composition_whose_worker_dies(self, tree, name, then_collect):
        self.compose("c", tree, {"on_finish"})
        self.exchange(name, histories.Trip(demand=histories.ALL_OF_C | {"jobs": 3}))
        self.cancel_composition(pick=0)
        self.expire_worker(name)
        if then_collect:
            self.collect_expired(100)

    @rule()
    def prune(self):
        pruned = [self.handles.pop(composition) for composition in list(self.handles) if composition.finished]
        assert self.queue.prune_compositions(hours=0) == len(pruned)
        assert [self.queue.composition(handle.id) for handle in pruned] == [None] * len(pruned)

    @rule(pick=picks)
    def retry_by_hand(self, pick):
        self.expire_jobs(100)
        if self.model.failed:
            record = chosen(self.model.failed, pick)
            assert self.queue.failed.get(record.id).attempts == record.attempts
            self.learn_id(self.model.retry(record), self.queue.failed.retry(record.id))

    @rule(drawn=st.lists(picks, min_size=1, max_size=4))
    def ask_for_results(self, drawn):
        for job in [chosen(list(self.jobs_by_id.values()), pick) for pick in drawn if self.jobs_by_id]:
            state = self.consumer.run(operations.result(job.id)).state
            assert state == self.model.result_state_of(job)

    @rule()
    def let_delays_pass(self, timeouts=False):
        self.consumer.hasten(timeouts)
        # A job that has been woken already may or may not have its other waits cut short.
        for job in self.model.in_state("ready"):
            if any(step.time == "far" for step in job.steps.waiting):
                infos, now = self.consumer.find(job.id).steps, self.consumer.now()
                for step, info in zip(job.steps.taken, infos, strict=True):
                    step.time = "past" if step.time and info.until.timestamp() < now + SLACK else step.time
        self.model.let_delays_pass(timeouts)

    @rule(queue=st.sampled_from(QUEUES), resume=histories.mostly_true)
    def pause_or_resume(self, queue, resume):
        changed = (self.queue.resume if resume else self.queue.pause)(queue)
        assert changed == (resume == (queue in self.model.paused))
        self.model.paused ^= {queue} if changed else set()

    @rule()
    def vacuum(self):
        if self.kind == "database":
            vacuum_jobs(self.connection.url)

    @invariant()
    def the_store_agrees_with_the_model(self):
        model, expected = self.model, {}
        model.clock += 1
        self.notice_expiries()
        model.turns.keep_only(model.jobs.values(), QUEUES)
        statuses = {status.queue: status for status in self.queue.status()}
        for queue in QUEUES:
            states = Counter(job.state for job in [*model.jobs.values(), *model.failed] if job.queue == queue)
            if states or queue in model.paused:
                waiting = states["ready"] + states["lease_expired"] + states["delayed"]
                expected[queue] = waiting, states["reserved"], states["failed"], queue in model.paused
                assert statuses[queue].suspended == states["suspended"]
                put_off = sum(job.may_be_put_off for job in model.in_state("ready", queue=queue))
                assert 0 <= statuses[queue].delayed - states["delayed"] <= put_off
        found = {s.queue: (s.ready + s.delayed, s.reserved, s.failed, s.paused) for s in statuses.values()}
        assert found == expected
        for composition, handle in self.handles.items():
            status = handle.status()
            assert (status.state, status.total) == (composition.state, len(leaves(composition.root)))
            assert (status.succeeded, status.failed, status.cancelled) == composition.counts

    @invariant()
    def every_story_agrees_with_the_model(self):
        check_job_info(self)
        for composition in self.handles:
            check_members(self, composition)


def matching(jobs, queue=None, tag=None, tenant=None, error=None):
    """In the order of their ids, as a store acts on them."""
    return [
        job
        for job in sorted(jobs, key=lambda job: job.id)
        if queue in (None, job.queue)
        and tag in (None, *job.tags)
        and tenant in (None, job.tenant)
        and (error is None or any(error in error_type.lower() for _, error_type in job.errors))
    ]


def options_for(jobs):
    by_label = {job.label: job for job in jobs}
    limits = {job.label: job.limit and Limit(str(job.limit), job.limit) for job in jobs}
    return {
        "queue": jobs[0].queue,
        "priority": lambda note: by_label[note.label].priority,
        "limit": lambda note: limits[note.label],
        "tenant": lambda note: by_label[note.label].tenant,
        "expires": lambda note: _EXPIRES[by_label[note.label].expiry],
    }
