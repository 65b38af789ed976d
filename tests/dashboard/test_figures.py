"""History, charts, pacing and wording, which need no store."""

import pytest

from pgsquehub import QueueStatus
from pgsquehub.dashboard import wording
from pgsquehub.dashboard.charts import chart
from pgsquehub.dashboard.history import EVERY_QUEUE, MAX_QUEUES, SPAN, History, Reading
from pgsquehub.dashboard.sampling import rest_after


def status(name, ready, age=1.0):
    return QueueStatus(name, ready, 0, 0, 0, age if ready else None, False)


def test_history_keeps_an_hour_however_often_it_is_fed():
    history = History()
    for second in range(3 * SPAN):
        history.add(second, [status("mail", second)])
    points = history.of("mail")
    assert len(points) <= 720
    assert points[-1] == (second, Reading(second, 1))
    assert SPAN - 10 <= second - points[0][0] <= SPAN


def test_history_totals_every_queue_and_keeps_the_deepest():
    history = History()
    history.add(0, [status("q1", 0)])
    history.add(10, [status(f"q{n}", n, age=n) for n in range(1, MAX_QUEUES + 2)])
    assert history.of(EVERY_QUEUE)[-1] == (10, Reading(sum(range(MAX_QUEUES + 2)), MAX_QUEUES + 1))
    assert history.of("q2")[-1] == (10, Reading(2, 2))
    assert history.of("q1") == [(0, Reading(0, 0)), (10, None)]  # unknown, which is not empty


def test_a_chart_is_drawn_to_scale_and_breaks_at_a_gap():
    history = [(0, Reading(0, 0)), (15, Reading(30, 0)), (30, None), (60, Reading(10, 0))]
    drawn = chart(history, "depth", now=60, points=120)
    assert drawn.levels == ["40", "20", "0"]
    assert drawn.line == "M0.0,100.0 250.0,25.0h0M1000.0,75.0h0"


def test_a_thinned_chart_keeps_a_spike_and_ends_at_the_latest_value():
    history = [(at, Reading(0, 200 if at == 1005 else 0)) for at in range(0, SPAN + 1, 5)]
    drawn = chart(history, "wait", now=SPAN, points=40)
    assert (drawn.peak, drawn.levels[0], drawn.times[0]) == ("3 min 20 s", "4 min", "1 h ago")
    assert len(drawn.columns) <= 41
    assert drawn.line.endswith(" 1000.0,100.0h0")


@pytest.mark.parametrize("cost", [0.001, 0.3, 8])
def test_counting_takes_a_small_share_of_the_time(cost):
    assert cost / rest_after(cost, watched=True) <= 0.05
    assert cost / rest_after(cost, watched=False) <= 0.01
    assert cost / rest_after(cost, watched=True, urgent=True) <= 0.201


def test_numbers_and_durations_read_well_at_their_edges():
    counts = {0: "0", 999: "999", 1000: "1k", 12_345: "12.3k", 999_600: "1M", 5_250_000: "5.25M"}
    assert {count: wording.compact(count) for count in counts} == counts
    spans = {
        0: "0 s",
        0.02: "20 ms",
        9.99: "10 s",
        59.6: "1 min",
        61: "1 min 1 s",
        3599: "59 min",
        9e4: "1 d 1 h",
    }
    assert {seconds: wording.duration(seconds) for seconds in spans} == spans


def test_a_damaged_payload_is_shown_as_it_is():
    assert wording.indented('{"a": ') == '{"a": '
