"""What a person on call needs of incidents."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from streamrobust.monitor import Monitor
from tests.streaming import MONDAY, as_batches, feed, feed_with_restarts, first_critical

DAY, AT = 1440, 5 * 1440 + 600  # in rows, a minute apart


def server(days=7, seed=0):
    rng, minutes = np.random.default_rng(seed), np.arange(days * DAY)
    load, noise = 1 - 0.6 * np.cos(2 * np.pi * minutes / DAY), rng.standard_t(8, (3, len(minutes)))
    fields = {"cpu": 20 * load + noise[0], "net": 900 * load + 30 * noise[1], "ms": 45 + 2 * noise[2]}
    return {"at": MONDAY + 60 * minutes} | fields


def fleet(minutes=600, hosts=4):
    host = np.tile([f"web{i}" for i in range(hosts)], minutes)
    cpu = np.random.default_rng(0).normal(20, 1, len(host))
    return {"at": MONDAY + 60 * np.repeat(np.arange(minutes), hosts), "host": host, "cpu": cpu}


def rows_of(columns, wanted):
    return {name: column[wanted] for name, column in columns.items()}


def records(columns, **settings):
    return feed(Monitor(time="at", emit="incidents", **settings), as_batches(columns))[0]


def pages(columns, **settings):
    """Return the row and the first field of each."""
    return [(it["row"], it["fields"][0]["field"]) for it in first_critical(records(columns, **settings))]


def gaps(columns, **settings):
    found = [it for it in records(columns, **settings) if it["kind"] == "missing"]
    return [(it.get("key"), it["status"], it["severity"], it["row"]) for it in found]


@pytest.mark.parametrize("seed", range(3))
def test_a_healthy_stream_does_not_page(seed):
    assert not [row for row, _ in pages(server(seed=seed)) if row > DAY]


def test_an_open_incident_hides_no_fault_in_another_field():
    columns = server()
    columns["ms"][AT : AT + 300] *= 10
    columns["cpu"][AT + 100] += 200
    assert pages(columns) == [(AT, "ms"), (AT + 100, "cpu")]


def test_a_field_that_joins_at_once_is_named_first_if_it_is_worse():
    columns = server()
    columns["cpu"][AT] += 8
    columns["net"][AT + 2] *= 100
    first, worse = (record for record in records(columns) if AT <= record["row"] <= AT + 2)
    assert (first["status"], first["severity"]) == ("open", "warning")
    assert (worse["status"], worse["severity"], worse["incident"]) == (
        "ongoing",
        "critical",
        first["incident"],
    )
    assert [item["field"] for item in worse["fields"]] == ["net", "cpu"]


@pytest.mark.parametrize("rows", [3, 40, 600])
def test_an_outage_is_one_page_with_its_true_start_and_end(rows):
    columns = server()
    columns["ms"][AT : AT + rows] *= 10
    assert pages(columns) == [(AT, "ms")]
    (closed,) = (it for it in records(columns) if (it["status"], it["severity"]) == ("closed", "critical"))
    assert (closed["kind"], closed["start_row"], closed["end_row"]) == ("outlier", AT, AT + rows - 1)
    assert closed["row"] < AT + rows + 70


@pytest.mark.parametrize(("length", "rows"), [("4h", 240), ("12h", 720)])
def test_a_level_that_lasts_becomes_the_baseline_after_the_stated_time(length, rows):
    columns = server(16)
    columns["ms"][AT:] += 50
    columns["cpu"][AT:] += 20
    critical = [it for it in records(columns, baseline_after=length) if it["severity"] == "critical"]
    assert len({record["incident"] for record in critical}) == 1
    settled = next(record for record in critical if record["kind"] == "change of regime")
    assert (settled["status"], settled["row"]) == ("ongoing", pytest.approx(AT + rows, abs=3))
    assert (critical[-1]["status"], critical[-1]["row"]) == ("closed", pytest.approx(AT + 7 * DAY, abs=DAY))


def test_a_lesser_fault_pages_while_an_older_one_stands_and_both_close_when_it_is_back():
    columns = server(12)
    columns["ms"][AT : AT + 5 * DAY] += 300
    columns["ms"][AT + 2 * DAY : AT + 2 * DAY + 10] += 140
    assert pages(columns)[-2:] == [(AT, "ms"), (pytest.approx(AT + 2 * DAY + 4, abs=4), "ms")]
    ends = [
        it["end_row"] for it in records(columns) if (it["status"], it["severity"]) == ("closed", "critical")
    ]
    assert ends[-2:] == [pytest.approx(AT + 2 * DAY + 9, abs=20), pytest.approx(AT + 5 * DAY, abs=5)]


def test_an_outage_pages_while_an_incident_for_high_traffic_is_open():
    columns = server()
    columns["net"][AT:] *= 4
    columns["net"][AT + 100 : AT + 120] = np.random.default_rng(0).normal(9, 1, 20)
    assert pages(columns) == [(AT, "net"), (AT + 100, "net")]


@pytest.mark.parametrize("step", [10, 60])
def test_a_fault_that_comes_back_pages_once_more_and_then_is_flapping(step):
    rng, rows = np.random.default_rng(0), 600 // step
    values = rng.normal(20, 1, 8000)
    for start in range(4000, 4000 + 20 * rows, rows):
        values[start : start + 60 // step] += 60
    values[7000] += 60
    found = pages({"at": MONDAY + step * np.arange(8000), "v": values})
    assert [row for row, _ in found] == [4000, 4000 + rows, 7000]


def test_a_leak_pages_and_stays_open():
    columns = server(8)
    columns["ms"] += 25 * np.clip(np.arange(8 * DAY) - AT, 0, None) / DAY
    critical = [record for record in records(columns) if record["severity"] == "critical"]
    assert AT < critical[0]["row"] < AT + DAY
    assert "closed" not in {record["status"] for record in critical}


@pytest.mark.parametrize("spike", [0, 200])
def test_a_slow_leak_is_not_taken_for_the_baseline_nor_hidden_by_a_spike(spike):
    columns = server(12)
    columns["ms"] += np.clip(np.arange(12 * DAY) - AT, 0, None) * 11 / DAY
    columns["ms"][AT + 900] += spike
    assert [field for row, field in pages(columns) if AT < row != AT + 900] == ["ms"]


def test_noise_that_grows_with_an_outage_is_no_further_fault():
    columns = server()
    columns["ms"][AT : AT + 400] *= 10
    columns["ms"][AT + 250] *= 1.5
    assert pages(columns) == [(AT, "ms")]
    columns["ms"][AT + 300 : AT + 310] *= 5
    assert pages(columns) == [(AT, "ms"), (AT + 300, "ms")]


def test_sensitivity_moves_the_line_and_direction_takes_a_side():
    columns = server()
    columns["ms"][[AT - 500, AT]] += [-200, 40]
    columns["cpu"][AT + 500] += 200
    assert [row for row, _ in pages(columns, sensitivity=0.25)] == [AT - 500, AT + 500]
    assert [row for row, _ in pages(columns)] == [AT - 500, AT, AT + 500]
    assert [row for row, _ in pages(columns, direction={"MS": "up"})] == [AT, AT + 500]
    assert [row for row, _ in pages(columns, direction="down")] == [AT - 500]


def test_a_broken_relation_that_lasts_is_critical():
    rng, columns = np.random.default_rng(0), server()
    load = rng.normal(50, 10, 7 * DAY)
    heat = load + rng.normal(20, 0.3, 7 * DAY)
    heat[AT : AT + 100] = rng.permutation(heat)[:100]
    ((row, _),) = pages({"at": columns["at"], "load": load, "heat": heat})
    assert AT < row < AT + 100


def test_a_dead_sensor_is_one_page():
    columns = server()
    columns["ms"][AT : AT + 200] = columns["ms"][AT]
    assert pages(columns) == [(AT + 60, "ms")]


def test_a_light_that_is_off_every_night_is_not_stuck():
    columns, minutes = server(), np.arange(7 * DAY)
    is_lit = (minutes + 300) % DAY < 700 + 10 * (minutes // DAY)
    found = records({"at": columns["at"], "lux": np.where(is_lit, 10 * columns["ms"], 0)})
    assert "stuck" not in {record["kind"] for record in found}


@pytest.mark.parametrize("written", ["epoch", "local"])
def test_cycles_follow_the_time_zone(written):
    seconds = MONDAY + 300 * np.arange(78 * 288, 94 * 288)
    local = [datetime.fromtimestamp(second, ZoneInfo("Europe/Berlin")) for second in seconds.tolist()]
    power = 60 * np.array([8 <= time.hour < 18 for time in local]) + np.random.default_rng(0).normal(
        size=len(local)
    )
    columns = {"at": seconds if written == "epoch" else [f"{time:%F %T}" for time in local], "kw": power}
    assert not [row for row, _ in pages(columns, time_zone="Europe/Berlin") if row > 8 * 288]
    (lines, _) = feed(Monitor(time="at", time_zone="Europe/Berlin", emit="all"), as_batches(columns))
    assert [line["time"].timestamp() for line in lines] == seconds.tolist()
    assert bool([row for row, _ in pages(columns) if row > 8 * 288]) == (written == "epoch")


def without_web2(columns, start, stop):
    minute = (columns["at"] - MONDAY) // 60
    return rows_of(columns, (columns["host"] != "web2") | (minute < start) | (minute >= stop))


def test_a_silent_key_pages_while_the_others_go_on_and_closes_when_it_is_back():
    opened, closed = gaps(without_web2(fleet(), 300, 400), key="host")
    assert opened[:3] == ("web2", "open", "critical")
    assert opened[3] == pytest.approx(4 * 300 + 3 * 9, abs=3)
    assert closed == ("web2", "closed", "critical", 4 * 300 + 3 * 100 + 2)


def test_silences_depend_on_neither_batches_nor_restarts():
    columns = without_web2(without_web2(fleet(), 200, 230), 500, 600)
    batches = as_batches(columns, np.random.default_rng(0).integers(2200, size=60))
    found, *_ = feed_with_restarts(lambda: Monitor(time="at", key="host", emit="incidents"), batches)
    assert found == records(columns, key="host")
    assert [it["status"] for it in found if it["kind"] == "missing"] == ["open", "closed", "open", "ongoing"]


def test_a_restart_of_the_whole_feed_is_one_warning():
    columns = fleet()
    columns["at"][4 * 300 :] += 7200
    assert gaps(columns, key="host") == [("web0", status, "warning", 1200) for status in ("open", "closed")]


@pytest.mark.parametrize("order", ["by key", "in blocks", "with a backlog"])
def test_the_order_of_rows_makes_no_key_silent(order):
    columns = fleet()
    minute = (columns["at"] - MONDAY) // 60
    if order == "with a backlog":
        old = {
            "at": MONDAY + 60 * np.arange(-500, 0),
            "host": np.full(500, "new"),
            "cpu": columns["cpu"][:500],
        }
        columns = {name: np.insert(column, 1600, old[name]) for name, column in columns.items()}
    else:
        columns = rows_of(
            columns, np.lexsort((columns["host"], minute // (600 if order == "by key" else 20)))
        )
    assert gaps(columns, key="host") == []


@pytest.mark.parametrize("row", [20, 1000])
@pytest.mark.parametrize("error", [-50, 70])
def test_one_wrong_timestamp_breaks_nothing(row, error):
    columns = without_web2(fleet(), 400, 600)
    wanted = gaps(columns, key="host")
    columns["at"][row] += error * 365 * 86_400
    assert gaps(columns, key="host") == wanted


def test_a_gap_longer_than_all_before_it_waits_until_the_clock_runs_on():
    columns = rows_of(server(), slice(400))
    columns["at"][200:] += 86_400
    (_, closed) = (record for record in records(columns) if record["kind"] == "missing")
    assert (closed["row"], closed["start_row"], closed["end_row"]) == (pytest.approx(202, abs=2), 199, 200)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"direction": "sideways"}, "direction must be one of 'up', 'down', 'both'"),
        ({"sensitivity": 0}, "sensitivity must be a number"),
        ({"baseline_after": "soon"}, "baseline_after must be a length of time"),
        ({"time_zone": "Mars/Olympus"}, "there is no time zone 'Mars/Olympus'"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        Monitor(time="at", **settings)


SLOW = np.arange(28 * 288)  # rows five minutes apart
NOON = 22 * 288 + 144


def criticals(values, **settings):
    """Return the first and the last record of each page after the first eight days."""
    found = records({"at": MONDAY + 300 * SLOW, "v": values}, **settings)
    last = {record["incident"]: record for record in found}
    return [(it, last[it["incident"]]) for it in first_critical(found) if it["row"] > 8 * 288]


def traffic(seed):
    return (
        100
        + 50 * np.sin(2 * np.pi * (SLOW - 108) / 288)
        + np.random.default_rng(seed).normal(0, 3, len(SLOW))
    )


@pytest.mark.parametrize(("usual", "fault"), [(0, np.random.default_rng(0).poisson(500, 100)), (1, 0)])
def test_a_constant_pages_when_its_first_move_lasts_and_not_afterwards(usual, fault):
    values = np.full(len(SLOW), float(usual))
    values[NOON] += 1
    assert not criticals(values)
    values[NOON : NOON + 100] = fault
    ((page, last),) = criticals(values)
    assert (page["row"], last["start_row"], last["end_row"]) == (NOON + 2, NOON, NOON + 99)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("share", [0, 0.1])
def test_an_outage_stays_open_through_the_night_and_its_recovery_is_no_page(share, seed):
    values = traffic(seed)
    values[NOON : NOON + 576] *= share
    ((_, last),) = criticals(values, baseline_after="7d")
    assert NOON + 575 <= last["end_row"] < NOON + 576 + 144
    assert len(criticals(values)) == 1  # though it has become the baseline by then


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("slope", [0.03, 0.2])
def test_a_leak_stays_open_after_the_daily_cycle_has_taken_it_in(slope, seed):
    start, noise = 18 * 288, np.random.default_rng(seed).normal(500, 3, len(SLOW))
    ((_, last),) = criticals(noise + slope * np.clip(SLOW - start, 0, None))
    assert (last["status"], last["row"]) == ("ongoing", SLOW[-1])
    ((_, last),) = criticals(noise + slope * np.clip(SLOW - start, 0, 3 * 288))
    assert (last["status"], last["kind"]) == ("closed", "change of regime")


@pytest.mark.parametrize("seed", range(3))
def test_a_working_day_as_quiet_as_a_night_pages_once(seed):
    is_working = (SLOW // 288 % 7 < 5) & (SLOW % 288 >= 108) & (SLOW % 288 < 204) & (SLOW // 288 != 15)
    ((page, _),) = criticals(
        np.where(is_working, 200, 20) * np.random.default_rng(seed).normal(1, 0.05, len(SLOW))
    )
    assert page["row"] == pytest.approx(15 * 288 + 108, abs=6)


@pytest.mark.parametrize("seed", range(3))
def test_an_unpunctual_job_seldom_pages_and_a_punctual_one_is_missed(seed):
    rng, slot = np.random.default_rng(seed), SLOW % 288
    starts, noise = rng.integers(21, 28, 28), rng.normal(10, 1, len(SLOW))
    stops = starts + rng.integers(5, 9, 28)
    assert len(criticals(noise + 80 * ((slot >= starts[SLOW // 288]) & (slot < stops[SLOW // 288])))) <= 3
    ((page, _),) = criticals(noise + 80 * ((slot >= 24) & (slot < 30) & (SLOW // 288 != 22)))
    assert 22 * 288 + 24 <= page["row"] < 22 * 288 + 30


def resumed(columns, cut, **settings):
    """Return a monitor that has read the first rows, and one that goes on from its state."""
    first, second = (
        Monitor(time="at", emit="incidents", **it) for it in ({"key": settings.get("key")}, settings)
    )
    first.process(as_batches(columns, [cut])[0])
    head, changed = first.snapshot()
    second.restore(head, [(key, first.part(key)) for key in changed])
    return first, second


def test_a_key_that_is_still_silent_after_a_restart_is_shown_with_its_whole_silence():
    columns = without_web2(fleet(), 300, 600)
    _, monitor = resumed(columns, 1500, key="host")
    monitor.process(as_batches(columns, [1500])[1])
    (silence,) = (it for it in monitor.open_incidents() if it.key == "web2")
    assert (silence.status, silence.severity) == ("ongoing", "critical")
    assert (silence.end - silence.start) / 60e6 == pytest.approx(300, abs=1)


def test_an_incident_keeps_its_id_and_the_kind_under_which_it_fired_through_a_restart():
    columns = server()
    columns["ms"][AT:] *= 10
    first, second = resumed(columns, AT + 800)
    page = next(it for it in first.latest_incidents() if it.is_critical)
    (later,) = (it for it in second.open_incidents() if it.id == page.id)
    assert (page.kind, later.kind, later.first_kind) == ("outlier", "change of regime", "outlier")


@pytest.mark.parametrize("seed", range(6))
def test_a_lone_alert_across_fields_is_no_change_of_regime(seed):
    rng, minutes = np.random.default_rng(seed), np.arange(14 * DAY)
    heat = 60 + 5 * np.sin(2 * np.pi * minutes / DAY) + rng.normal(0, 0.5, len(minutes))
    found = records({"at": MONDAY + 60 * minutes, "heat": heat, "rpm": rng.normal(1500, 10, len(minutes))})
    assert {it["kind"] for it in found if it["start_row"] > 2 * DAY} == {"outlier"}


def test_sentinels_on_several_days_hide_no_gross_fault():
    columns = server()
    columns["ms"][[AT - 4000, AT - 2500, AT - 1000]] = 1e9
    columns["ms"][AT] += 5000
    assert pages(columns)[-1] == (AT, "ms")


def test_a_spare_thread_changes_no_score():
    batches = as_batches(server(4), [100, 3000])
    alone, shared = (feed(Monitor(time="at", emit="all", threads=n), batches)[0] for n in (1, 2))
    assert alone == shared


def test_traffic_that_stops_pages_though_the_fall_is_small_against_its_range():
    rng, minutes = np.random.default_rng(0), np.arange(7 * DAY)
    values = 1000 * np.exp(3 * np.sin(2 * np.pi * minutes / DAY) ** 2) * rng.normal(1, 0.02, len(minutes))
    values[5 * DAY : 5 * DAY + 60] = rng.uniform(1, 5, 60)
    assert pages({"at": MONDAY + 60 * minutes, "v": values})[-1] == (pytest.approx(5 * DAY + 1, abs=1), "v")
