"""A worker of the state machine. It uses a session as a real one does, and holds each reply to the model."""

from itertools import combinations

from pgsquehub.contract import operations
from pgsquehub.contract.consuming import Demand, Exchange, Extras, Outcome
from tests.contract.consumer import LEASE, label_of
from tests.contract.histories import chosen
from tests.contract.model_turns import must_precede

DELAY = 3600
_FAILURE = {"action": "fail", "error_type": "Broken", "message": "", "traceback": ""}
_OUTCOMES = {
    "keep result": {"action": "ack", "result": "7", "keep_result": DELAY},
    "fail": _FAILURE,
    "fail unstarted": {**_FAILURE, "refund": 1},
    "skip": {"action": "skip"},
    "release": {"action": "release"},
    "fail_try": {"action": "release", "error_type": "Stumbled", "message": ""},
    "delay": {"action": "release", "delay": DELAY},
    "refund": {"action": "release", "refund": 1},
    "unknown": {"action": "release", "refund": 1, "unknown": True},
}
_STATE_AFTER = {"ack": "succeeded", "skip": "cancelled"}


class ModelWorker:
    def __init__(self, name, session, machine):
        self.name, self.session = name, session
        self.machine, self.model = machine, machine.model
        self.reservations = []  # all that it was ever given, as the very objects, with the model's jobs
        self.demands = []
        self._swept_at = 0  # when it last had a complete reply
        self._known_lines = set()  # each queue and priority that had a plain job ready then

    def held(self):
        return [(held, job) for held, job in self.reservations if job.token == held.token]

    def exchange(self, trip):
        """Settles, confirms and reserves in one call."""
        held, stale = self.held(), [pair for pair in self.reservations if pair[1].token != pair[0].token]
        actions = {chosen(held, pick)[0].token: action for pick, action in trip.settling if held}
        settling = [(each, job, actions[each.token]) for each, job in held if each.token in actions]
        # A store may settle them in any order, which matters if one's end cancels another.
        ending = [job for _, job, action in settling if action != "suspend" or job.is_doomed]
        settling = [each for each in settling if not any(each[1] in job.descendants for job in ending)]
        confirming = {chosen(held, pick)[0].token for pick in trip.starting if held} - actions.keys()
        starting = [(each, job) for each, job in held if each.token in confirming]
        if trip.stale_action == "confirm":
            starting += stale
        elif trip.stale_action:
            settling += [(each, job, trip.stale_action) for each, job in stale]

        request = Exchange(
            acks=[each for each, _, action in settling if action == "ack"],
            outcomes=[_outcome_of(*each) for each in settling if each[2] != "ack"],
            starting=[each for each, _ in starting],
            demand=trip.demand and self._demand_of(trip.demand),
        )
        reply = self.machine.send(self.session, operations.exchange(request))

        refused = [each.id for each, job, action in settling if not self._settle(each, job, action)]
        assert sorted(reply.stale) == sorted(refused)
        unconfirmed = [each.id for each, job in starting if not self.model.confirm(job, each.token)]
        assert sorted(reply.unconfirmed) == sorted(unconfirmed)
        self.model.clock += 1
        if request.demand:
            served = [repr(job) for job in self.model.jobs.values() if job.queue in request.demand.queues]
            try:
                self._check_reserved(request.demand, reply)
            except AssertionError as error:
                given = f"given {list(map(label_of, reply.jobs))}, {reply.is_complete=}, {reply.wake_in=}"
                error.add_note("\n".join([repr(request.demand), given, *served]))
                raise
        else:
            assert reply.jobs == []
            self.machine.notice_expiries()

    def _demand_of(self, drawn):
        bounded = {name: min(drawn[name], drawn["jobs"]) for name in ("ahead", "limited")}
        demand = Demand(**drawn | bounded, lease=LEASE, worker=self.name, number=len(self.demands) + 1)
        self.demands.append(demand)
        return demand

    def _settle(self, held, job, action):
        if job.token != held.token:
            return False
        outcome = _outcome_of(held, job, action)
        if outcome.action == "suspend":
            self.model.suspend(job)
        elif outcome.action == "release":
            self.model.release(job, bool(outcome.delay), outcome.refund, outcome.unknown, outcome.error_type)
        elif outcome.action == "fail":
            self.model.fail(job, outcome.error_type, outcome.refund)
        else:
            job.has_result = outcome.result is not None
            self.model.end(job, _STATE_AFTER[outcome.action])
        return True

    def _check_reserved(self, demand, reply):
        model = self.model
        assert reply.is_complete or not demand.woken
        served = [job for job in model.jobs.values() if job.queue in demand.queues]
        if reply.is_complete:
            assert reply.restarts is not None
            self._swept_at = model.clock
            seen = [job for job in served if job.queue not in model.paused]
            self._known_lines = {job.line for job in seen if _is_plain_and_ready(job) and not job.tenant}
        # The jobs that the store may not pass over while they are available.
        owed = [job for job in served if reply.is_complete or self._lies_ahead(job)]
        owed = [job for job in owed if not job.may_be_put_off and not job.may_be_overdue]
        owed = [job for job in owed if job.state != "suspended"]  # this very call may end its last child
        lines_with_tenants = {job.line for job in served if job.tenant}
        # In PostgreSQL, tenants' jobs with expired leases stand among those with no tenant, and delay them.
        recovering = {job.line for job in served if job.tenant and job.state == "lease_expired"}
        # An overdue job may take the place of one that could start. The reply then says to ask again.
        cut_short = {job.queue for job in served if job.may_be_overdue}

        # A store removes these as it comes across them, which may free a slot or start a follow-up.
        doomed = [job for job in served if job.state == "lease_expired" and job.is_doomed]
        ended = self.machine.notice_expiries()
        for job in self.machine.without_lease([job for job in doomed if job not in ended]):
            if job.state != "cancelled":  # with its parent
                model.end(job, "cancelled")
            ended.append(job)
        for job in ended:
            owed = [other for other in owed if not job.limit or other.limit != job.limit]

        def goes_before(first, second):
            return must_precede(first, second, demand.queues, lines_with_tenants)

        def still_owed(excused=cut_short):
            has_room_for_limited = sum(bool(job.limit) for job in taken) < demand.limited
            available = [
                job
                for job in owed
                if job.queue not in excused and model.is_available(job, demand.recover_until is None)
            ]
            return [job for job in available if has_room_for_limited or not job.limit]

        def owed_a_turn():
            return [job for job in still_owed() if job.tenant or job.line not in recovering]

        given = [(held, model.jobs[label_of(held)]) for held in reply.jobs]
        for (_, earlier), (_, later) in combinations(given, 2):
            assert earlier.queue != later.queue or not goes_before(later, earlier)
        assert len(given) <= demand.jobs
        # An expired job has its slot already, so a store need not count it against `limited`.
        assert sum(job.state == "ready" for _, job in given if job.limit) <= demand.limited
        taken = []
        for held, job in sorted(given, key=lambda pair: demand.queues.index(pair[1].queue)):
            assert model.is_available(job, demand.recover_until is None)
            assert [other for other in still_owed() if goes_before(other, job)] == []
            model.turns.keep_only(owed_a_turn(), demand.queues)
            model.turns.check_start(job, owed_a_turn())
            self._accept(held, job, demand)
            taken.append(job)
        model.turns.keep_only(owed_a_turn(), demand.queues)

        is_short_of_bytes = demand.ahead and demand.max_bytes < 1000
        if len(given) < demand.jobs - (demand.ahead if is_short_of_bytes else 0):
            assert still_owed() == []
        if reply.is_complete and len(given) < demand.jobs:
            left = [job for job in served if job.queue not in model.paused and job.label in model.jobs]
            assert reply.wake_in == 0 or not any(job in doomed for job in left)
            if any(job.wakes_by_itself for job in left) or still_owed(excused=()):
                assert reply.wake_in is not None
                assert reply.wake_in <= DELAY

    def _lies_ahead(self, job):
        """Whether even a session that goes on from where it was must come to the job."""
        is_known = job.due < self._swept_at if job.tenant else job.line in self._known_lines
        return _is_plain_and_ready(job) and is_known and job.released_at < self._swept_at

    def _accept(self, held, job, demand):
        self.machine.learn_id(job, held.id)
        self.machine.learn_token(held.token)
        self.model.reserve(job, held.token, demand)
        self.reservations.append((held, job))
        extras = held.extras or Extras()
        composition_id = job.composition and self.machine.handles[job.composition].id
        assert (held.queue, extras.composition_id, extras.limited) == (
            job.queue,
            composition_id,
            bool(job.limit),
        )
        assert (held.attempts, extras.lost) == (job.attempts, job.lost)
        assert extras.unconfirmed_try == job.unconfirmed_try
        assert (extras.unknown_for is not None) == job.is_unknown
        assert (extras.expires_in is not None) == (job.expiry is not None)
        assert extras.step_count == len(job.steps.taken)
        assert [(step.kind, step.name, step.state, step.value) for step in extras.steps] == [
            (step.kind, step.name, step.state, step.value) for step in job.steps.taken[:50]
        ]


def _is_plain_and_ready(job):
    return job.state == "ready" and not job.limit and not job.debounce


def _outcome_of(held, job, action):
    if action == "suspend" and job.steps.taken:
        return Outcome(held.id, held.token, "suspend", waits_for=list(job.steps.awaited))
    action = "refund" if action == "suspend" else action
    return Outcome(held.id, held.token, **_OUTCOMES.get(action, {"action": "ack"}))
