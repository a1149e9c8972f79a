import math

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from streamrobust.anomaly import RobustDetector
from streamrobust.monitor import Monitor
from streamrobust.pipeline.keys import KeyTable
from streamrobust.pipeline.read import fields
from streamrobust_connectors import Batch, StreamError, transform
from tests.streaming import HOUR, MONDAY, as_batches, feed, feed_with_restarts, pumps


def untidy(rows, seed):
    """Readings with spikes, gaps, bad rows, a late field, a column of codes and keys that come and go."""
    rng, columns = np.random.default_rng(seed), pumps(rows, seed=seed)
    columns["pump"][rng.random(rows) < 0.02] = None
    rare = rng.random(rows) < 0.01
    columns["pump"][rare] = [f"rare{key}" for key in rng.integers(8, size=rare.sum())]
    columns["heat"][rng.random(rows) < 0.005] += 60
    columns["rpm"][rows // 2 : rows // 2 + 60] = 1500
    columns["load"] = [rng.choice(["oops", "NA"]) if rng.random() < 0.02 else str(x) for x in columns["load"]]
    columns["late"] = [None] * (rows // 3) + rng.normal(size=rows - rows // 3).tolist()
    columns["code"] = rng.choice(["7", "x7", "y"], rows)
    return columns | {"at": MONDAY + HOUR * np.arange(rows)}


def test_each_key_gets_the_scores_of_a_detector_of_its_own():
    columns = pumps(900, keys=3)
    lines, _ = feed(Monitor(key="pump", emit="all"), as_batches(columns, [100, 101]))
    detectors, right = {key: RobustDetector(seed=0) for key in set(columns["pump"])}, []
    for row in pa.table(columns).to_pylist():
        detector = detectors[key := row.pop("pump")]
        right.append((len(right), key, detector.score_one(row)))
        detector.learn_one(row)
    assert [(line["row"], line["key"], line["score"]) for line in lines] == right
    assert max(score for *_, score in right) > 1


@pytest.mark.parametrize("time", [None, "at"])
def test_an_alert_names_the_field_that_broke_the_relation(time):
    columns = pumps(1500, keys=1) | {"at": MONDAY + HOUR * np.arange(1500)}
    columns["load"][1400], columns["heat"][1400] = 50, 84  # each alone is usual
    monitor = Monitor(time=time, ignore=() if time else ["at"], rate=1e-5)
    (alert,), _ = feed(monitor, as_batches(columns))
    assert (alert["row"], alert["alert"], alert["fields"][0]["field"]) == (1400, True, "heat")
    assert alert["fields"][0]["expected"] == pytest.approx(70, abs=3)


def test_with_a_time_a_value_is_judged_for_its_hour():
    hours = np.arange(24 * 28)
    orders = np.where(hours % 24 >= 8, 200, 40) + np.random.default_rng(0).normal(0, 3, len(hours))
    orders[night := 24 * 26 + 3] = 200
    columns = {"at": MONDAY + HOUR * hours, "orders": orders}
    timed, _ = feed(Monitor(time="at"), as_batches(columns))
    untimed, _ = feed(Monitor(ignore=["at"]), as_batches(columns))
    assert night not in [line["row"] for line in untimed]
    (alert,) = [line for line in timed if line["row"] == night]
    assert alert["time"].isoformat() == "2024-01-27T03:00:00+00:00"
    assert alert["fields"][0]["expected"] == pytest.approx(40, abs=8)


@pytest.mark.parametrize("time", [None, "at"])
def test_clean_rows_alert_at_about_the_chosen_rate(time):
    columns = pumps(20_000, keys=1) | ({"at": MONDAY + 60 * np.arange(20_000)} if time else {})
    lines, _ = feed(Monitor(time=time, rate=0.01), as_batches(columns))
    assert 100 < len(lines) < 400


@pytest.mark.parametrize("emit", ["all", "incidents"])
@pytest.mark.parametrize("seed", range(2))
def test_nothing_depends_on_batches_threads_or_restarts(monkeypatch, emit, seed):
    def make(threads=1):
        return Monitor(key="pump", time="at", emit=emit, max_keys=5, threads=threads)

    monkeypatch.setattr("streamrobust.pipeline.threads.THREAD_ROWS", 5)
    columns, rng = untidy(1500, seed), np.random.default_rng(seed)
    whole = feed(monitor := make(), as_batches(columns))
    assert min(map(len, whole)) > 5
    assert feed(make(threads=3), as_batches(columns, [*range(30), *rng.integers(1500, size=20)])) == whole
    monkeypatch.setattr("streamrobust.monitor.monitor.MOST_CELLS", 300)
    shuffled = dict(reversed(columns.items()))
    *restarted, last = feed_with_restarts(make, as_batches(shuffled, rng.integers(1500, size=8)))
    assert tuple(restarted) == whole
    assert last.summary() == monitor.summary()


@pytest.mark.parametrize("limit", [1, 7, 30])
def test_eviction_matches_a_loop_over_the_rows(limit):
    rng = np.random.default_rng(limit)
    codes, keys = (rng.zipf(1.5, 4000) + np.arange(4000) // 400 * 5) % 90, [str(key) for key in range(90)]
    last_seen, next_try, evicted, refused = {}, 0, [], []
    for row, key in enumerate(keys[code] for code in codes):
        if key not in last_seen and len(last_seen) == limit and row >= next_try:
            stalest = sorted(last_seen, key=last_seen.get)[: max(1, limit // 10)]
            idle = [it for it in stalest if row - last_seen[it] >= 10 * limit]
            next_try = next_try if idle else max(last_seen[stalest[0]] + 10 * limit, row + len(stalest))
            evicted += [(row, it) for it in idle if last_seen.pop(it) >= 0]
        if key in last_seen or len(last_seen) < limit:
            last_seen[key] = row
        else:
            refused.append(row)
    table, found = KeyTable(limit), ([], [])
    for part in np.split(np.arange(4000), [1, 700]):
        for cut in table.cuts(codes[part], keys):
            found[0].extend((part[cut.order].min(), key) for key in cut.evicted)
            found[1].extend(part[cut.refused])
    assert min(len(evicted), len(refused)) > 5
    assert (*found, table.state.last_seen) == (evicted, refused, last_seen)


def test_keys_are_the_same_whichever_type_carries_them():
    batches = [
        Batch(pa.record_batch({"k": [key], "x": [1]}), np.array([i])) for i, key in enumerate([7, 7.0, " 7"])
    ]
    assert {line["key"] for line in feed(Monitor(key="k", emit="all"), batches)[0]} == {"7"}


def test_the_summary_says_which_columns_were_used():
    columns = pumps(200) | {"at": MONDAY + np.arange(200), "note": ["fine"] * 200, "serial": range(200)}
    columns["rpm"] = ["warming up", *map(str, columns["rpm"][1:])]
    feed(monitor := Monitor(key="Pump", time="at", ignore=["serial"], rate=1e-9), as_batches(columns))
    assert monitor.summary() == [
        "Alerts: 0 (0.00% of rows) with a score of 9 or more",
        "Fields used: heat, load, rpm",
        "Text among the first numbers counted as missing: rpm",
        "Not used (text): note",
        "Kept as tags: note",
        "Not used (ignored): serial",
        "Keys: 2 of Pump",
    ]


def test_the_case_of_names_changes_no_score():
    columns = pumps(300)
    renamed = {name.upper() if name == "rpm" else name: column for name, column in columns.items()}
    scores = [
        [line["score"] for line in feed(Monitor(emit="all"), as_batches(c))[0]] for c in (columns, renamed)
    ]
    assert scores[0] == scores[1]


def test_fields_past_the_limit_are_named(monkeypatch):
    monkeypatch.setattr(fields, "MAX_FIELDS", 2)
    feed(monitor := Monitor(key="pump"), as_batches(pumps(10)))
    assert "Not used (past the limit of 2 fields; choose with --fields): rpm" in monitor.summary()


def test_ever_new_names_take_bounded_memory(monkeypatch):
    monkeypatch.setattr(fields, "MAX_NAMES", 20)
    monitor, sizes = Monitor(), []
    for i in range(100):
        monitor.process(Batch(pa.record_batch({"x": [1], f"note {i}": ["text"]}), np.array([i])))
        sizes.append(len(monitor.snapshot().head))
    assert sizes[-1] < sizes[70] + 10


def test_sentinels_are_missing_however_they_are_written():
    columns = pumps(400, keys=1)
    holed = columns | {"rpm": [None if i % 50 == 9 else str(x) for i, x in enumerate(columns["rpm"])]}
    spelt = holed | {"rpm": [x or ["-200", "-200.0", "OFF"][i % 3] for i, x in enumerate(holed["rpm"])]}
    right = feed(Monitor(emit="all"), as_batches(holed))
    assert feed(Monitor(emit="all", missing=[-200, "off"]), as_batches(spelt)) == right


@pytest.mark.parametrize(
    ("min_change", "rows"), [(0, [900]), (50, []), ({"HEAT": 50}, []), ({"rpm": 50}, [900])]
)
def test_a_small_change_is_not_worth_an_alert(min_change, rows):
    heat, rpm = np.random.default_rng(0).normal([[70], [900]], 1, (2, 901))
    heat[900] = 100
    lines, _ = feed(Monitor(rate=1e-6, min_change=min_change), as_batches({"heat": heat, "rpm": rpm}))
    assert [line["row"] for line in lines] == rows


@pytest.mark.parametrize("emit", ["all", "incidents"])
def test_extreme_constant_and_absent_values_give_finite_scores(emit):
    rng = np.random.default_rng(0)
    columns = {
        "tiny": 1e-300 * rng.normal(size=600),
        "huge": 1e308 * rng.uniform(-1, 1, 600),
        "flat": [3.0] * 600,
    }
    columns |= {"none": pa.nulls(600, pa.float64()), "at": MONDAY + np.arange(600)}
    columns["tiny"][500:505] = [1e308, -1e308, 1e308, math.inf, math.nan]
    lines, rejects = feed(Monitor(time="at", emit=emit), as_batches(columns))
    scores = {line["row"]: line.get("score", line.get("peak_score")) for line in lines}
    assert np.isfinite(list(scores.values())).all()
    assert (scores[500] > 3, rejects) == (True, [])


def test_a_stream_with_no_numbers_is_given_up_before_it_ends():
    with pytest.raises(StreamError, match="there are no numbers in note"):
        feed(Monitor(), as_batches({"note": ["fine"] * 1000}), finish=False)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"rate": 0}, "rate must be"),
        ({"emit": "some"}, "emit must be"),
        ({"min_change": -1}, "min_change must be"),
        ({"key": "a", "fields": ["A"]}, "cannot be a field"),
        ({"time": "t", "time_format": "iso"}, "the time format must be"),
        ({"time_format": "s"}, "no field with the time"),
        ({"fields": list(map(str, range(257)))}, "the limit is 256"),
    ],
)
def test_bad_parameters_are_refused_at_once(parameters, message):
    with pytest.raises(ValueError, match=message):
        Monitor(**parameters)


def test_damaged_state_is_refused():
    feed(monitor := Monitor(), as_batches(pumps(10)))
    head, part = monitor.snapshot().head, monitor.part("")
    for damaged in [(head[:-5], [("", part)]), (head, [("", part[:-1])])]:
        with pytest.raises(StreamError, match="cannot restore the saved state"):
            Monitor().restore(*damaged)


def test_record_batches_in_and_out():
    table = pa.table({"pump": [{"rpm": "900"}, {"rpm": "fast"}, {"rpm": "901"}]})
    with pytest.warns(UserWarning, match=r"row 1 was not used in full: 'pump\.rpm' is not a number: 'fast'"):
        output = pa.Table.from_batches(transform(Monitor(emit="all"), table.to_batches(1)))
    assert output["row"].to_pylist() == [0, 1, 2]
    (empty,) = transform(Monitor(), table, on_reject=print)
    assert (len(empty), empty.schema.names) == (0, ["row", "score", "alert", "fields"])


def test_a_rare_key_takes_little_room():
    feed(
        monitor := Monitor(key="k", time="at"),
        as_batches({"k": range(50), "at": [MONDAY] * 50, "x": range(50)}),
    )
    assert len(monitor.part("7")) < 2500


def test_nested_fields_are_ignored_together_and_suggested_by_their_last_name():
    batches = as_batches({"x": [1], "m.heat": [2], "m.load": [3], "mass": [4]})
    feed(monitor := Monitor(ignore=["m", "debug"]), batches)
    assert monitor.summary()[-3:] == [
        "Fields used: mass, x",
        "Not used (ignored): m",
        "To be ignored, but never came: debug",
    ]
    with pytest.raises(StreamError, match=r"did you mean 'm\.heat'"):
        feed(Monitor(fields=["heat"]), batches)


@pytest.mark.parametrize(
    ("rows", "step", "notes"), [(200, 1, []), (30, 1, ["Every score"]), (200, -1, ["Rows are ou"])]
)
def test_the_summary_warns_when_no_alerts_is_not_all_clear(rows, step, notes):
    feed(monitor := Monitor(time="at"), as_batches(pumps(rows) | {"at": MONDAY + step * np.arange(rows)}))
    assert [line[6:17] for line in monitor.summary() if line.startswith("Note")] == notes


@pytest.mark.parametrize("cuts", [[], [1, 7, 300, 301]])
def test_a_word_before_the_first_reading_does_not_cost_the_column(cuts):
    heat = pumps(1000, keys=1)["heat"]
    heat[900] = 200
    monitor = Monitor(rate=1e-5)
    lines, rejects = feed(monitor, as_batches({"heat": ["OFF"] * 300 + list(map(str, heat[300:]))}, cuts))
    assert ([line["row"] for line in lines], rejects) == ([900], [])
    assert "Text among the first numbers counted as missing: heat" in monitor.summary()


@pytest.mark.parametrize("period", [2, 20])
def test_a_word_among_the_readings_is_pointed_out(period):
    columns = pumps(400, keys=1)
    columns["heat"] = ["OFF" if i % period == 1 else str(x) for i, x in enumerate(columns["heat"])]
    for missing, notes in [((), 1), (["off"], 0)]:
        feed(monitor := Monitor(missing=missing), as_batches(columns))
        assert sum("heat ('OFF')" in line and "--missing" in line for line in monitor.summary()) == notes


def test_frames_are_streams_and_their_index_is_no_field():
    table = pa.table(pumps(300, keys=1))
    frame = table.to_pandas().set_axis(np.arange(300) ** 2)
    right, *others = (
        pa.Table.from_batches(transform(Monitor(emit="all"), rows))["score"].to_pylist()
        for rows in (table, table.to_batches()[0], frame, pl.from_arrow(table))
    )
    assert others == [right] * 3


@pytest.mark.parametrize("encoded", [False, True])
def test_a_table_gives_the_same_lines_however_it_is_stored(monkeypatch, encoded):
    monkeypatch.setattr("streamrobust_connectors.driver.TABLE_CELLS", 500)
    table = pa.table(pumps(600, keys=3))
    chunks = [table.slice(start, 7) for start in range(0, 600, 7)]
    if encoded:
        at = table.column_names.index("pump")
        chunks = [it.set_column(at, "pump", it["pump"].dictionary_encode()) for it in chunks]
    whole, chunked = (
        pa.Table.from_batches(transform(Monitor(key="pump", emit="all"), rows))
        for rows in (table.to_batches(), pa.concat_tables(chunks))
    )
    assert len(whole) == 600
    assert chunked.equals(whole)
