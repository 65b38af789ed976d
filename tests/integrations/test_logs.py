import json
import logging
import sys

from pgsquehub import Queue
from pgsquehub.integrations.logs import JsonFormatter
from tests.integrations.observed import APP, Break, Talk, TalkAsync


def test_every_line_is_json_and_one_about_a_job_has_its_id(postgres_url, spawn):
    with Queue(postgres_url) as queue:
        broken, talk, talk_async = queue.dispatch_many([Break(), Talk("a\n\x1b[2J"), TalkAsync("b")])
        unknown = queue.push("observed.unknown")
        chain = queue.chain([Talk("c")])
    flags = ("--stop-when-empty", "--log-format", "JSON", "--log-level", "debug", "--processes", 1)
    worker = spawn("work", APP, *flags, env={"PGSQUEHUB_DATABASE_URL": postgres_url})
    assert worker.finish() == 0
    lines = [json.loads(line) for line in worker.output.splitlines()]

    def having(text, field="job_id"):
        return [line.get(field) for line in lines if text in line["message"]]

    assert having("Said a\n\x1b[2J") == [talk]
    assert having("Said b") == [talk_async]
    assert having("Said c", "composition_id") == [chain.id]
    assert having("Said", "order") == [7, 7, 7]
    assert having("failed try 1") == having("failed for good") == [broken]
    assert having("failed for good", "attempt") == [2]
    assert having("unknown to this worker") == [unknown]
    assert having(f"talk {talk} settled") == [talk]
    assert having("Working on") == having("Stopped") == having("Every worker process") == [None]
    assert "\x1b" not in worker.output


def test_any_extra_and_any_exception_make_one_line_of_strict_json():
    circular = []
    circular.append(circular)
    extras = {"ratio": float("nan"), "circular": circular, "keys": {(1, 2): 3}, "level": "mine", "set": {1}}
    try:
        raise ValueError("two\nlines \udc80")
    except ValueError:
        record = logging.getLogger("shop").makeRecord(
            "shop", logging.ERROR, "", 0, "%(n)d%%", ({"n": 5},), sys.exc_info(), extra=extras
        )
    text = JsonFormatter().format(record)
    line = json.loads(text.encode())
    assert "\n" not in text
    assert (line["message"], line["level"], line["ratio"]) == ("5%", "error", "nan")
    assert line["exception"].endswith("ValueError: two\nlines \udc80")
    assert "job_id" not in line
