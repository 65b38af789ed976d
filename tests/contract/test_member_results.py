"""Reading the results of a chain's or a batch's members, from its handle and from a follow-up."""

import time
from typing import Any

import pytest

from pgsquehub import (
    Batch,
    Job,
    JobContext,
    ResultNotStored,
    UnknownComposition,
    UnknownJob,
    Unsupported,
    WaitTimeout,
)
from pgsquehub.jobs import results
from tests.contract.helpers import (
    everywhere,
    on,
    one_face,
    where_jobs_wait,
    work,
)
from tests.contract.jobs import Broken, Echo, Note, labels


class Report(Job, name="members.report"):
    def handle(self, context: JobContext):
        Note(context.results()).handle(context)


class AsyncReport(Job, name="members.async-report"):
    async def handle(self, context: JobContext):
        Note(await context.results()).handle(context)


class Fleeting(Echo, name="members.fleeting", keep_result=0.001):
    pass


class Unstorable(Job, name="members.unstorable", keep_result=60):
    def handle(self) -> Any:
        return object()


@everywhere
@pytest.mark.parametrize("report", [Report, AsyncReport])
def test_results_come_in_order_without_members_that_kept_none(queue, report, monkeypatch):
    monkeypatch.setattr(results, "_PAGE", 2)
    members = [Echo({"a": 1}), Note(), Echo(None), Broken(), Echo("low"), Echo(4)]
    batch = queue.batch(members, on_finish=report(), tries=1)
    work(queue)
    assert batch.results() == labels()[-1] == [{"a": 1}, None, "low", 4]


@where_jobs_wait
def test_results_wait_for_the_end(queue):
    chain = queue.chain([Batch([Echo(1), Echo(2)]), Echo(3)])
    with pytest.raises(WaitTimeout):
        chain.results(timeout=0)
    work(queue)
    assert chain.results() == [1, 2, 3]
    queue.prune_compositions(hours=0)
    with pytest.raises((UnknownComposition, WaitTimeout)):
        chain.results()


@everywhere
@one_face
def test_results_that_are_incomplete_raise(queue):
    expired, unstorable = queue.batch([Echo(1), Fleeting(2)]), queue.batch([Unstorable()])
    work(queue)
    time.sleep(0.002)
    with pytest.raises(UnknownJob, match=r"members\.fleeting \d+ has expired"):
        expired.results()
    with pytest.raises(ResultNotStored):
        unstorable.results()


@everywhere
@one_face
def test_results_raise_for_a_missing_one_whose_class_is_not_imported(queue, monkeypatch):
    expired, whole = queue.batch([Echo(1), Fleeting(2)]), queue.batch([Echo(1), Broken()], tries=1)
    work(queue)
    time.sleep(0.002)
    monkeypatch.setattr(results, "registry", {})
    with pytest.raises(UnknownJob, match=r"members\.fleeting \d+ has no result.*Import"):
        expired.results()
    assert whole.results() == [1]


@everywhere
@one_face
def test_results_raise_when_no_member_that_succeeded_has_one(queue):
    unkept, broken = queue.batch([Note(), Note()], on_success=Report()), queue.batch([Broken()], tries=1)
    work(queue)
    with pytest.raises(UnknownJob, match="keep_result"):
        unkept.results()
    assert [] not in labels()
    assert broken.results() == []


@on("sync")
@one_face
def test_sync_has_results_with_no_history_and_only_for_a_follow_up(queue):
    queue.history_settings(hours=0)
    assert queue.batch([Echo(1), Echo(2)]).results() == [1, 2]
    with pytest.raises(Unsupported, match="on_success"):
        queue.dispatch(Report())
