"""Jobs cross between SQL and Python in both directions."""

from pgsquehub import Job, JobContext, Limit, Queue, Worker
from tests.sql.documents import psql

seen = []


class Note(Job, name="sql.note"):
    text: str

    def handle(self, context: JobContext):
        status = context.composition_status
        seen.append((self.text, context.attempt, context.tries, status and status.state))
        if self.text == "breaks":
            raise RuntimeError


def test_work_dispatched_from_psql_runs_in_a_python_worker(postgres_url):
    seen.clear()
    psql(
        postgres_url,
        """
        select pgsquehub.dispatch('sql.note', jsonb_build_object('text', 'plain é'));
        select pgsquehub.dispatch(
            'sql.note', '{"text": "breaks"}', tries => 2, backoff => '{0}', timeout => '1 min'
        );
        select pgsquehub.chain(
            '[{"job": "sql.note", "payload": {"text": "step"}}]',
            on_finish => '{"job": "sql.note", "payload": {"text": "after"}}'
        );
        """,
    )

    with Queue(postgres_url) as queue:
        Worker(queue, stop_when_empty=True).run()

    assert sorted(seen) == [
        ("after", 1, 3, "completed"),
        ("breaks", 1, 2, None),
        ("breaks", 2, 2, None),
        ("plain é", 1, 3, None),
        ("step", 1, 3, None),
    ]


def test_a_chain_from_python_is_driven_to_its_end_from_psql(postgres_url):
    step = r"""
        select id, token from pgsquehub.reserve() where job = 'sql.note' and payload ->> 'text' = '{}' \gset
        select pgsquehub.ack(:id, :token);
    """
    with Queue(postgres_url) as queue:
        chain = queue.chain([Note("one"), Note("two")])

        psql(postgres_url, step.format("one") + step.format("two"))

        assert chain.status().state == "completed"


def test_unique_keys_and_limits_are_shared_between_the_two(db, postgres_url):
    with Queue(postgres_url) as queue:
        first = queue.dispatch(Note(""), unique="façade:7", limit=Limit("tenant:é", concurrency=1))

    assert db.dispatch("Twin", unique_key="façade:7") == first
    db.dispatch("Second", limit_key="tenant:é", concurrency=1)
    assert [db.finish(), db.finish()] == [["sql.note"], ["Second"]]


def test_nothing_in_a_follow_ups_metadata_keeps_its_composition_open(db, postgres_url):
    with Queue(postgres_url) as queue:
        queue.hooks.stamps.append(lambda: {"trace": "a\0b"})
        batch = queue.batch([Note("member")], on_finish=Note("after"))

    assert [db.finish(), db.finish()] == [["sql.note"], ["sql.note"]]
    assert db.outcome(batch.id) == ("completed", 1, 0, 0)
