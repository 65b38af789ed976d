import asyncio

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from pgsquehub import Batch, Job, Queue, Release, Worker
from pgsquehub.integrations.opentelemetry import instrument
from tests.integrations.observed import Break, Talk, TalkAsync


class Mark(Job, name="traced.mark"):
    def handle(self):
        trace.get_current_span().set_attribute("marked", True)


class Postpone(Job, name="traced.postpone"):
    def handle(self):
        raise Release(600)


class Hang(Job, name="traced.hang", tries=1, timeout=0.01):
    async def handle(self):
        await asyncio.Event().wait()


class Traced:
    def __init__(self, queue):
        self.queue = queue
        self._exporter = InMemorySpanExporter()
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.span = provider.get_tracer("shop").start_as_current_span
        instrument(queue, provider)
        instrument(queue, provider)

    def work(self):
        """Gives the spans of the dispatches, and those of the attempts."""
        with self.span("the application around the worker"):
            Worker(self.queue, stop_when_empty=True).run()
        spans = self._exporter.get_finished_spans()
        return [
            [span for span in spans if span.kind == kind] for kind in (SpanKind.PRODUCER, SpanKind.CONSUMER)
        ]


@pytest.fixture
def traced(store_url):
    with Queue(store_url) as queue:
        yield Traced(queue)


def test_a_run_is_a_child_of_its_dispatch_and_is_current_in_the_handler(traced):
    with traced.span("request") as request:
        job_id = traced.queue.dispatch(Mark())
    [dispatch], [run] = traced.work()

    assert dispatch.parent.span_id == request.get_span_context().span_id
    assert run.context.trace_id == request.get_span_context().trace_id
    assert run.parent.span_id == run.links[0].context.span_id == dispatch.context.span_id
    assert run.name == "process traced.mark"
    assert run.attributes["messaging.message.id"] == str(job_id)
    assert run.attributes["marked"]
    assert run.status.is_ok


def test_a_chain_with_its_follow_up_is_one_trace(traced):
    chain = traced.queue.chain([Talk("a secret"), Batch([TalkAsync(), Talk()])], on_finish=Mark())
    [dispatch], runs = traced.work()

    assert [run.parent.span_id for run in runs] == [dispatch.context.span_id] * 4
    assert {run.attributes["pgsquehub.composition_id"] for run in runs} == {chain.id}
    assert not any("secret" in run.to_json() for run in runs)


def test_failures_and_timeouts_are_errors_and_a_release_is_not(traced):
    traced.queue.dispatch_many([Break(), Postpone(), Hang()])
    _, runs = traced.work()

    endings = {(run.name, run.attributes["pgsquehub.attempt"]): run.status.status_code for run in runs}
    assert endings == {
        ("process observed.break", 1): StatusCode.ERROR,
        ("process observed.break", 2): StatusCode.ERROR,
        ("process traced.hang", 1): StatusCode.ERROR,
        ("process traced.postpone", 1): StatusCode.UNSET,
    }
    broken = next(run for run in runs if run.name == "process observed.break")
    assert broken.events[0].attributes["exception.message"] == "it broke"


def test_a_job_from_an_untraced_producer_starts_a_trace_of_its_own(traced, store_url):
    with Queue(store_url) as untraced:
        untraced.dispatch(TalkAsync())
    [], [run] = traced.work()
    assert (run.parent, run.links) == (None, ())
