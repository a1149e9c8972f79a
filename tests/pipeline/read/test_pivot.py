from functools import partial

import numpy as np
import pyarrow as pa
import pytest

from streamrobust.monitor import Monitor
from streamrobust_connectors import StreamError
from streamrobust_connectors.formats.metrics import METRICS, decode_samples
from tests.pipeline.read.wide import wide_rows
from tests.streaming import MONDAY, as_batches, feed, feed_with_restarts

FLAGS = {"key": "host", "time": "time", "pivot": ["metric", "value"]}


def long_table(rows, **more):
    columns = dict(zip(("time", "host", "metric", "value"), map(list, zip(*rows, strict=True)), strict=True))
    return pa.table(columns | {"time": [MONDAY + time for time in columns["time"]]} | more)


def fleet(minutes, seed, absent=0.1):
    """Long rows that come in any order within a minute, with some left out, and the same as wide rows."""
    rng, long, wide = np.random.default_rng(seed), [], {}
    for minute in range(minutes):
        rows = [(60 * minute, host, name, rng.normal()) for host in "abc" for name in ("cpu", "ms", "net")]
        for index in rng.permutation(len(rows)):
            if minute < 1 or rng.random() > absent:
                time, host, name, value = row = rows[index]
                long.append(row)
                wide.setdefault((MONDAY + time, host), {})[name] = value
    return long, [(host, time, fields) for (time, host), fields in sorted(wide.items())]


@pytest.mark.parametrize("seed", range(3))
def test_long_rows_become_the_wide_ones(seed):
    long, wide = fleet(100, seed, absent=0.3)
    assert wide_rows(as_batches(long_table(long), [1, 50, 333]), **FLAGS) == (wide, [])


def test_scores_are_those_of_the_wide_table():
    long, wide = fleet(300, 0)
    table = pa.Table.from_pylist([{"host": host, "time": time} | fields for host, time, fields in wide])

    def scores(table, **flags):
        lines, _ = feed(Monitor(emit="all", **flags), as_batches(table))
        return {(line["key"], line["time"]): line["score"] for line in lines}

    assert scores(long_table(long), **FLAGS) == scores(table, key="host", time="time")


@pytest.mark.parametrize("max_keys", [2, 10])
def test_cuts_and_restarts_change_nothing(max_keys):
    table, make = long_table(fleet(60, 1)[0]), partial(Monitor, emit="all", max_keys=max_keys, **FLAGS)
    cuts = np.random.default_rng(0).integers(len(table), size=12)
    assert feed_with_restarts(make, as_batches(table, cuts))[:2] == feed(make(), as_batches(table))


def test_counters_go_on_after_a_restore():
    def message(minute):
        point = b'{"timeUnixNano": "%d", "asInt": %d}' % ((MONDAY + 60 * minute) * 10**9, minute**2)
        metric = b'{"name": "n", "sum": {"isMonotonic": true, "dataPoints": [%s]}}' % point
        return b'{"resourceMetrics": [{"scopeMetrics": [{"metrics": [%s]}]}]}' % metric

    batches = [
        batch for at in range(5) for batch in decode_samples([message(at)] * 2, [2 * at, 2 * at + 1], "otlp")
    ]
    lines, *_ = feed_with_restarts(partial(Monitor, emit="all", **METRICS), batches)
    assert [line["row"] for line in lines] == [2, 4, 6, 8]
    assert [60 * fields["n"] for *_, fields in wide_rows(batches, **METRICS)[0]] == pytest.approx(
        [1, 3, 5, 7]
    )


def test_a_whole_row_is_judged_at_once_and_a_dead_keys_last_row_soon():
    long, _ = fleet(20, 0, absent=0)
    dying = [row for row in long if row[1] != "a" or row[0] < 600 or row[:3] == (600, "a", "cpu")]
    lines, _ = feed(Monitor(emit="all", **FLAGS), as_batches(long_table(dying)), finish=False)
    let_go = {(line["key"], line["time"].timestamp() - MONDAY): dying[line["row"]][0] for line in lines}
    assert all(let_go[key, time] == time for key in "bc" for time in range(60, 1200, 60))
    assert 600 < let_go["a", 600] <= 600 + 6 * 60


def test_metrics_that_are_stamped_a_moment_apart_are_one_row():
    long = [(60 * minute + late, "a", name, 1.0) for minute in range(5) for late, name in enumerate("xyz")]
    rows, _ = wide_rows(as_batches(long_table(long)), **FLAGS)
    assert [(time - MONDAY, len(fields)) for _, time, fields in rows[3:]] == [
        (t, 3) for t in (60, 120, 180, 240)
    ]


def test_without_a_time_a_row_ends_when_a_name_comes_again():
    table = pa.table({"n": list("xyxyyx"), "v": [1, 2, 3, 4, 5, 6]})
    rows, _ = wide_rows(as_batches(table), pivot=["n", "v"])
    assert [fields for *_, fields in rows] == [{"x": 1, "y": 2}, {"x": 3, "y": 4}, {"y": 5, "x": 6}]


def test_a_bad_long_row_is_named_by_its_own_position():
    cells = [
        ("a", "x", "1"),
        ("a", "y", "2"),
        ("a", "x", "ERR"),
        (None, "y", "3"),
        ("a", None, "4"),
        ("a", "y", "5"),
    ]
    long = [(60 * (row > 1), *it) for row, it in enumerate(cells)]
    rows, rejects = wide_rows(as_batches(long_table(long)), **FLAGS)
    assert [fields for *_, fields in rows] == [{"x": 1, "y": 2}, {"y": 5}]
    assert rejects == [
        (2, "'x' is not a number: 'ERR'"),
        (3, "'host' has no value"),
        (4, "'metric' has no value"),
    ]


def test_a_table_that_is_sorted_by_name_is_not_judged_out_of_order():
    long = [(60 * minute, "a", name, 1.0) for name in "xy" for minute in range(100)]
    _, rejects = wide_rows(as_batches(long_table(long)), **FLAGS)
    assert len(rejects) > 80
    assert "sort by time" in rejects[0].cause


def test_other_columns_are_used_only_where_they_are_named():
    table = long_table([(0, "a", "x", 1), (0, "a", "y", 2)], id=[7, 8], fault=[0, 1])
    assert wide_rows(as_batches(table), **FLAGS)[0][0][2] == {"x": 1, "y": 2}
    assert wide_rows(as_batches(table), fields=["x", "fault"], **FLAGS)[0][0][2] == {"x": 1, "fault": 1}


def test_raw_events_are_pivoted_and_then_gathered():
    long = [(second, "a", name, 1.0) for second in range(0, 600, 10) for name in "xy"]
    lines, _ = feed(Monitor(every="1m", emit="all", **FLAGS), as_batches(long_table(long)))
    assert len(lines) in (9, 10)


def test_misuse():
    with pytest.raises(ValueError, match="two columns"):
        Monitor(key="metric", pivot=["metric", "value"])
    with pytest.raises(StreamError, match="no field 'metrc': did you mean 'metric'"):
        feed(Monitor(**FLAGS | {"pivot": ["metrc", "value"]}), as_batches(long_table(fleet(3, 0)[0])))
