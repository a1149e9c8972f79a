import numpy as np
import pytest
from river import datasets

from streamrobust.monitor import Monitor
from tests.streaming import HOUR, MONDAY, as_batches, feed, run_file

ROWS, START = 2400, 1500
TIMED = pytest.mark.parametrize("timed", [False, True], ids=["untimed", "timed"])


def readings(timed, seed=0):
    rng, hours = np.random.default_rng(seed), np.arange(ROWS)
    swing = 6 * np.sin(2 * np.pi * hours / 1440) * timed
    columns = {"flow": 100 + swing + rng.normal(size=ROWS), "heat": rng.normal(60, 1, ROWS)}
    return columns | ({"at": MONDAY + 60 * hours} if timed else {})


def records(columns, **parameters):
    monitor = Monitor(time="at" if "at" in columns else None, emit="incidents", rate=1e-5, **parameters)
    lines = feed(monitor, as_batches(columns))[0]
    return [line for line in lines if line["start_row"] >= START - 1]  # The first day's cycle is a warning.


def ended(columns):
    """Return the kind, first row, last row and leading field of each incident."""
    last = {record["incident"]: record for record in records(columns)}.values()
    return [(r["kind"], r["start_row"], r["end_row"], r["fields"][0]["field"]) for r in last]


@TIMED
def test_an_incident_opens_says_that_it_got_worse_and_closes(timed):
    columns = readings(timed) | {"pump": ["a"] * ROWS}
    columns["flow"][START : START + 8] += [30, 30, 0, 90, 30, 30, 30, 30]
    opened, worse, closed = records(columns, key="pump")
    assert (opened["status"], opened["row"], opened["end"], opened["key"]) == ("open", START, None, "a")
    assert (worse["status"], worse["row"], worse["severity"]) == ("ongoing", START + 3, "critical")
    assert (closed["status"], closed["kind"], closed["incident"]) == ("closed", "outlier", opened["incident"])
    assert (closed["start_row"], closed["end_row"]) == (START, START + 7)
    assert closed["peak_score"] >= opened["peak_score"] >= 5
    assert closed["fields"][0]["value"] == columns["flow"][START + 3]
    assert closed["start"].timestamp() == columns["at"][START] if timed else closed["start"] == START


@TIMED
@pytest.mark.parametrize("seed", range(3))
def test_a_lasting_shift_is_one_incident_and_then_the_baseline(timed, seed):
    columns = readings(timed, seed)
    columns["flow"][START:] += 16
    columns["flow"][-100] += 25
    (kind, start, _, field), spike = ended(columns)
    assert (kind, start, field) == ("change of regime", START, "flow")
    assert spike == ("outlier", ROWS - 100, ROWS - 100, "flow")


@TIMED
def test_a_shift_that_goes_back_is_no_new_regime(timed):
    columns = readings(timed)
    columns["flow"][START : START + 200] += 25
    assert ended(columns) == [("outlier", START, START + 199, "flow")]


@TIMED
@pytest.mark.parametrize(("value", "kind"), [(60.5, "stuck"), (0.0, "stuck"), (np.nan, "missing")])
def test_a_stuck_or_missing_field(timed, value, kind):
    columns = readings(timed)
    columns["heat"][START : START + 25] = value
    assert ended(columns) == [(kind, START, START + 24, "heat")]


def test_a_key_that_falls_silent():
    columns = readings(True)
    columns["at"][START:] += 48 * HOUR
    assert ended(columns) == [("missing", START - 1, START, "at")]


def test_flags_and_nightly_pauses_are_not_faults():
    columns, hours = readings(False), np.arange(ROWS)
    columns |= {"flat": np.ones(ROWS), "flag": hours // 100 % 2 * 1.0}
    columns["heat"][hours % 48 >= 30] = np.nan
    assert not {"stuck", "missing"} & {incident[0] for incident in ended(columns)}


def test_one_wild_value_and_a_later_alert_in_another_field_are_two_short_incidents():
    columns = readings(True)
    columns["flow"][START] += 500
    columns["heat"][START + 23] += 7
    assert ended(columns) == [("outlier", START, START, "flow"), ("outlier", START + 23, START + 23, "heat")]


@pytest.mark.parametrize("value", [60.5, 0.0])
def test_a_frozen_sensor_is_one_incident_that_stays_stuck(value):
    columns = readings(True)
    columns["heat"][START : START + 800] = value
    found = records(columns)
    kinds = [line["kind"] for line in found]
    assert len({line["id"] for line in found}) == 1
    assert set(kinds[kinds.index("stuck") :]) == {"stuck"}


def test_water_flow_has_its_documented_anomalies():
    """River documents three stretches of low flow, and a small peak after the second."""
    lines, _ = run_file(Monitor(time="time", emit="incidents"), datasets.WaterFlow().path)
    found = [line for line in lines if line["status"] == "closed" and line["kind"] != "missing"]
    documented = [(94, 109), (212, 223), (329, 329), (873, 886)]
    for first, last in documented:
        (match,) = [line for line in found if line["start_row"] <= last and first <= line["end_row"]]
        assert (first - 3 <= match["start_row"] <= first, last <= match["end_row"] <= last + 6) == (
            True,
            True,
        )
        assert match["kind"] == "outlier"
    assert len(found) <= len(documented) + 2
