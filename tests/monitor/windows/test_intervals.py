"""Raw events gathered into intervals."""

import re

import numpy as np
import pytest

from streamrobust.monitor import Monitor
from streamrobust.monitor.windows import fields, open_intervals
from streamrobust.monitor.windows.fields import IntervalFieldsState
from streamrobust.saving.structs import export_struct, restore_struct
from tests.streaming import MONDAY, as_batches, feed, feed_with_restarts, first_critical


def requests(minutes=30, each=60, seed=0):
    rng, count = np.random.default_rng(seed), minutes * each
    return {
        "at": MONDAY + np.sort(rng.uniform(0, 60 * minutes, count)),
        "host": rng.choice(["a", "b"], count),
        "status": rng.choice(["200", "404", "500"], count, p=[0.8, 0.15, 0.05]),
        "ms": rng.normal(50, 5, count),
    }


def gathered(columns, **settings):
    """Return each interval's fields by key and minute, and the rejects."""
    found = {}

    def observe(scored):
        for key, rows in scored.key_rows:
            for time, values in zip(scored.times[rows], scored.values[rows], strict=True):
                found[key, (time - MONDAY) / 60] = dict(zip(scored.names, values, strict=True))

    monitor = Monitor(time="at", key="host", every="1m", observers=[observe], **settings)
    return found, feed(monitor, as_batches(columns))[1]


def test_an_interval_has_its_count_mean_quantile_and_shares():
    columns = requests()
    found, _ = gathered(columns)
    assert len(found) == 60
    for minute in range(5, 29):
        own = (columns["host"] == "a") & ((columns["at"] - MONDAY) // 60 == minute)
        row = found["a", minute]
        assert row["count"] == own.sum()
        assert row["ms"] == pytest.approx(columns["ms"][own].mean(), abs=1)
        assert row["ms.p95"] == np.quantile(columns["ms"][own], 0.95, method="lower")
        assert row["status=404"] == pytest.approx((columns["status"][own] == "404").mean())


def test_junk_does_not_move_the_mean_and_a_busy_interval_keeps_a_sample():
    columns = requests(4, 20_000)
    columns["ms"][::40] = 1e9
    row = gathered(columns)[0]["a", 2]
    assert (row["ms"], row["ms.p95"]) == pytest.approx((50, 60), abs=2)
    monitor = Monitor(time="at", key="host", every="1m")
    feed(monitor, as_batches(columns, range(0, 80_000, 5000)), finish=False)
    assert len(monitor.snapshot().head) < 6 * 40 * open_intervals.SAMPLE


def test_an_interval_has_the_mean_of_skewed_amounts():
    columns, rng = requests(4, 400), np.random.default_rng(0)
    columns["ms"] = rng.lognormal(3, 1.5, len(columns["ms"])) * (rng.random(len(columns["ms"])) < 0.4)
    own = (columns["host"] == "a") & ((columns["at"] - MONDAY) // 60 == 2)
    assert gathered(columns)[0]["a", 2]["ms"] == pytest.approx(columns["ms"][own].mean())


def test_stored_baselines_keep_getting_typical_values():
    assert restore_struct(IntervalFieldsState, {}).typical
    assert not restore_struct(IntervalFieldsState, export_struct(IntervalFieldsState())).typical


def test_an_empty_interval_has_a_count_of_0():
    columns = requests()
    kept = (columns["at"] - MONDAY) // 60 // 5 != 2
    found, _ = gathered({name: column[kept] for name, column in columns.items()})
    assert [found["b", minute]["count"] for minute in range(10, 15)] == [0] * 5
    assert np.isnan(found["b", 12]["ms"])


@pytest.mark.parametrize(("lateness", "rejected"), [(None, [1000]), ("10m", [])])
def test_rows_may_come_late_by_the_allowance(lateness, rejected):
    columns = requests()
    columns["at"][[900, 1000]] -= [50, 400]
    found, rejects = gathered(columns, lateness=lateness)
    assert [reject.position for reject in rejects] == rejected
    assert all("its interval has closed" in reject.cause for reject in rejects)
    counted = sum(row["count"] for (_, minute), row in found.items() if 1 <= minute < 29)
    assert counted == (abs(columns["at"] - MONDAY - 900) < 840).sum() - len(rejected)


def test_one_stamp_far_ahead_closes_nothing():
    columns = requests()
    columns["at"][700] += 1e9
    found, rejects = gathered(columns)
    assert len(found) == 60
    assert rejects == [(700, "its time is more than a year from that of the rows before it")]
    columns["at"][700] -= 1e9 - 86_400
    found, rejects = gathered(columns)
    assert (len(found), rejects) == (61, [])


@pytest.mark.parametrize("emit", ["all", "incidents"])
@pytest.mark.parametrize("seed", range(2))
def test_nothing_depends_on_batches_or_restarts(emit, seed):
    columns = requests(200, 30, seed)
    columns["ms"][5000:5200] *= 5
    columns["at"][3000] -= 500

    def make():
        return Monitor(time="at", key="host", every=60, emit=emit)

    batches = as_batches(columns, np.random.default_rng(seed).integers(6000, size=25))
    wanted = feed(make(), as_batches(columns))
    assert wanted[0]
    assert feed(make(), batches) == feed_with_restarts(make, batches)[:2] == wanted


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"every": "1m"}, "no field with the time"),
        ({"time": "at", "every": "often"}, "every must be a length of time"),
        ({"time": "at", "lateness": "1m"}, "no interval"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        Monitor(**settings)


def criticals(columns, cuts=(), **settings):
    """Return the last record of each incident that paged after the first two hours."""

    def make():
        return Monitor(time="at", every="1m", emit="incidents", **settings)

    found = feed_with_restarts(make, as_batches(columns, cuts))[0]
    last = {(it.get("key"), it["incident"]): it for it in found}
    paged = (last[it.get("key"), it["incident"]] for it in first_critical(found))
    return [it for it in paged if it["start"].timestamp() > MONDAY + 7200]


def between(columns, start, stop):
    return (columns["at"] >= MONDAY + 60 * start) & (columns["at"] < MONDAY + 60 * stop)


def test_a_burst_of_a_new_value_is_named_and_ends_when_it_does():
    columns = requests(900)
    columns["status"][between(columns, 600, 630) & (np.arange(900 * 60) % 2 == 0)] = "503"
    (incident,) = criticals(columns, categories="status")
    assert (incident["status"], incident["end"].timestamp()) == ("closed", MONDAY + 60 * 629)
    assert (incident["fields"][0]["field"], incident["fields"][0]["expected"]) == ("status=503", 0)
    assert criticals(columns, [35_990, 36_010, 36_200], categories="status") == [incident]


def test_a_direction_covers_the_high_quantile():
    columns = requests(400)
    columns["ms"][between(columns, 300, 330)] *= 5
    assert (len(criticals(columns)), len(criticals(columns, direction={"ms": "down"}))) == (1, 0)


def test_a_dead_key_pages_once():
    columns = requests(600)
    alive = ~(between(columns, 300, 600) & (columns["host"] == "b"))
    (incident,) = criticals({name: column[alive] for name, column in columns.items()}, key="host")
    assert (incident["key"], incident["fields"][0]["field"]) == ("b", "count")


def test_the_summary_names_the_keys_that_are_late_and_the_allowance_that_they_need():
    columns = requests()
    columns["at"][600::7] -= 300 * (columns["host"][600::7] == "a")
    monitor = Monitor(time="at", key="host", every="1m")
    late = len(feed(monitor, as_batches(columns, [500]))[1])
    summary = " ".join(monitor.summary())
    assert late > 50
    assert f"The late rows were of a ({late:,})." in summary
    needed = re.search(r"pass --lateness (\w+)", summary)[1]
    assert gathered(columns, lateness=needed)[1] == []


@pytest.mark.parametrize(
    ("usual", "rare", "settings"), [(0, 1, {}), (0, 1, {"fields": "error"}), (200, 500, {})]
)
def test_a_flag_or_status_that_begins_with_one_value_has_shares(usual, rare, settings):
    columns = requests(600, 600)
    chances = np.where(between(columns, 500, 520), 0.03, 0.001) * ~between(columns, 0, 2)
    is_error = np.random.default_rng(1).random(len(chances)) < chances
    columns = {"at": columns["at"], "error": np.where(is_error, rare, usual)}
    (incident,) = criticals(columns, **settings)
    assert incident["start"].timestamp() == pytest.approx(MONDAY + 60 * 500, abs=120)
    assert incident["fields"][0]["field"] in (f"error={rare}", f"error={usual}")


@pytest.mark.parametrize("cuts", [(), (100, 250, 301, 900)])
def test_a_quantity_that_begins_with_zeros_gets_its_mean(cuts):
    columns = requests()
    columns["ms"][:300] = 0
    monitor = Monitor(time="at", every="1m", emit="all")
    lines, _ = feed(monitor, as_batches(columns, cuts))
    assert "ms=0, ms=(other)" in (summary := " ".join(monitor.summary()))
    assert "ms, ms.p95" in summary
    assert lines == feed(Monitor(time="at", every="1m", emit="all"), as_batches(columns))[0]
    assert gathered(columns)[0]["a", 20]["ms"] == pytest.approx(50, abs=4)


def test_numbers_past_the_limit_are_not_called_text(monkeypatch):
    monkeypatch.setattr(fields, "MAX_FIELDS", 3)
    columns = requests()
    columns = {
        "at": columns["at"],
        "a": columns["ms"],
        "b": columns["ms"],
        "id": np.char.add("r", columns["ms"].astype(str)),
    }
    feed(monitor := Monitor(time="at", every="1m"), as_batches(columns))
    assert [line for line in monitor.summary() if line.startswith("Not used")] == [
        "Not used (text with many values; see --categories): id",
        "Not used (past the limit of 3 fields; choose with --fields): b",
    ]
