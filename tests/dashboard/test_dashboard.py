"""How keys are ranked, and which incidents are listed."""

import numpy as np
import pyarrow as pa
import pytest
from msgspec.structs import replace

from streamrobust.dashboard import incidents as kept
from streamrobust.dashboard.dashboard import Dashboard
from streamrobust.dashboard.simulation import readings
from streamrobust.dashboard.views import Views
from streamrobust.monitor import Monitor
from streamrobust.monitor.scoring.explanations import Reason
from streamrobust_connectors import Progress, transform
from tests.dashboard.support import detail, latest_rows, overview, record, show


def ranking(dashboard, recent=True, **more):
    return [key["key_id"] for key in overview(dashboard, recent=recent, **more)["keys"]]


def listed(dashboard):
    return overview(dashboard, recent=True)["incidents"]


def latest(dashboard, id=""):
    return detail(dashboard, id, recent=True)["excerpts"][0]


def test_open_incidents_come_first_and_old_trouble_fades():
    dashboard, keys = Dashboard("test", "key"), ["calm", "old", "fresh", "stuck"]
    show(dashboard, np.zeros(4), [1, 40, 1, 1], keys=keys)
    show(dashboard, np.zeros(4000), keys=keys, first=4)
    stuck = record("stuck", "ongoing", 4007, kind="stuck", peak=0.0, magnitude=0.5)
    show(dashboard, np.zeros(4), [1, 1, 20, 1], keys=keys, first=4004, incidents=[stuck])
    assert ranking(dashboard) == ["stuck", "fresh", "old", "calm"]
    assert ranking(dashboard, recent=False) == ["stuck", "old", "fresh", "calm"]
    assert ranking(dashboard, search="S") == ["stuck", "fresh"]


def test_an_incident_is_listed_once_from_opening_to_closing():
    dashboard = Dashboard("test")
    show(dashboard, [0], incidents=[record("", "open", 0), record("", "ongoing", 0)])
    show(dashboard, [0], first=1, incidents=[record("", "ongoing", 1, peak=9.0)])
    assert [(each["open"], each["peak_score"]) for each in listed(dashboard)] == [(True, 9)]
    show(dashboard, [0], first=2, incidents=[record("", "closed", 2, kind="change of regime")])
    assert [(each["open"], each["kind"]) for each in listed(dashboard)] == [(False, "change of regime")]


def test_the_worst_incidents_outlast_thousands_of_later_ones():
    dashboard = Dashboard("test")
    records = [record("", "closed", i, number=i, peak=99.0 if i == 7 else 4.0) for i in range(5000)]
    show(dashboard, np.zeros(5000), incidents=records)
    for incidents in (listed(dashboard), detail(dashboard, "", recent=False)["cards"]):
        assert len(incidents) == 200
        assert {f"#{i}" for i in (7, *range(4950, 5000))} <= {each["id"] for each in incidents}


def test_partitions_have_keys_of_their_own_and_may_order_fields_differently():
    dashboard = Dashboard("test")
    show(dashboard, [[1, 2]], names=("a", "b"), partition=0)
    show(dashboard, [[30, 20]], [9], names=("c", "b"), partition=1)
    fields = latest(dashboard, "1:")["fields"]
    assert ranking(dashboard) == ["1:", "0:"]
    assert dashboard.fields == ("a", "b", "c")
    np.testing.assert_array_equal([field["low"] for field in fields], [[np.nan], [20], [30]])
    assert dashboard.alerts_by_field == {"c": 1}


def test_rows_that_a_rebalance_brings_again_count_once():
    dashboard, scores = Dashboard("test"), np.array([1, 9, 1, 1, 1, 8])
    opened, closed = record("", "open", 1, partition=0), record("", "closed", 3, partition=0)
    show(dashboard, np.zeros(4), scores[:4], partition=0, incidents=[opened, closed])
    show(dashboard, np.zeros(3), scores[:3], partition=0, incidents=[opened])
    show(dashboard, np.zeros(3), scores[3:], partition=0, first=3, incidents=[closed])
    found = detail(dashboard, "0:", recent=False)
    assert found["whole"]["peak"] == scores.tolist()
    assert (found["rows"], found["alerts"], dashboard.counts["alerts"], dashboard.counts["opened"]) == (
        6,
        2,
        2,
        1,
    )
    assert [each["open"] for each in listed(dashboard)] == [False]


def test_more_keys_in_one_batch_than_the_dashboard_holds():
    dashboard = Dashboard("test", "key", max_keys=20)
    show(dashboard, np.zeros(30), [50] + [4] * 29, keys=[f"k{i}" for i in range(30)])
    assert (len(dashboard.keys.slots), dashboard.counts["alerts"]) == (20, 30)
    assert ranking(dashboard, recent=False)[0] == "k0"


def test_rounding_keeps_small_changes_of_large_values():
    values = np.random.default_rng(0).normal([1.7e9, 0, 0], [1, 1e-200, 1e300], (100, 3))
    dashboard = Dashboard("test")
    show(dashboard, values)
    assert [field["low"] for field in latest(dashboard)["fields"]] == values.T.tolist()
    show(dashboard, values.repeat(20, axis=0), first=100)
    for field, column in zip(detail(dashboard, "", recent=False)["whole"]["fields"], values.T, strict=True):
        assert np.abs(field["low"][25::5] - column).max() <= np.ptp(column) / 1000


def test_the_band_stays_on_the_forecast_when_another_check_raises_the_alert():
    dashboard, rows = Dashboard("test"), next(readings(1900, 0))
    monitor = Monitor(
        key="pump", time="time", rate=1e-4, observers=[dashboard.on_scored, (seen := []).append]
    )
    list(transform(monitor, [rows]))
    dashboard.catch_up()
    replaced = 0
    for key in dashboard.keys.slots:
        own = [(it, dict(it.key_rows)[key]) for it in seen if key in it.keys]
        forecasts = np.concatenate([it.forecasts[rows] for it, rows in own])[-500:]
        replaced += (
            np.abs(forecasts - np.concatenate([it.expected[rows] for it, rows in own])[-500:]) > 0
        ).any()
        got = latest_rows(dashboard, key)
        np.testing.assert_allclose((got.band_low + got.band_high) / 2, forecasts)
    assert replaced


def test_when_room_runs_out_pages_and_the_latest_stay(monkeypatch):
    monkeypatch.setattr(kept, "MOST_CLOSED", 100)
    dashboard = Dashboard("test")
    records = [record("", "closed", i, number=i, peak=60.0) for i in range(1000)]
    records[3] = replace(records[3], kind="missing", peak_score=0.0, magnitude=0.9)
    records[5] = replace(records[5], severity="critical", peak_score=4.0)
    show(dashboard, np.zeros(1000), incidents=records)
    assert {"#3", "#5", "#999"} <= dashboard.incidents.closed.keys()
    assert {"#3", "#5"} <= dashboard.excerpts.kept.keys() <= dashboard.incidents.closed.keys()
    summary = overview(dashboard)["summary"]
    assert (len(dashboard.incidents.closed), summary["critical"], summary["warnings"]) == (80, 1, 999)


def test_a_key_that_falls_silent_is_listed_until_it_sends_again():
    dashboard = Dashboard("test", "key")
    show(dashboard, np.zeros(4), keys="ab")
    silent = {"kind": "missing", "severity": "critical", "lacks_rows": True, "start_row": 3}
    silences = [record(key, "open", 4, **silent) for key in ("b", "unseen")]
    for first in (4, 4, 5):  # once more after a rebalance
        show(dashboard, [0], keys="a", first=first, incidents=silences * (first == 4))
    assert [(each["key"], each["kind"], each["end"]) for each in listed(dashboard)] == [
        ("b", "silent", 5),
        ("unseen", "silent", 5),
    ]
    assert (ranking(dashboard)[-1], dashboard.counts["opened"], dashboard.counts["critical"]) == ("a", 2, 2)
    assert detail(dashboard, "unseen", incident="unseen#1")["excerpts"] == []
    show(dashboard, [0], keys="b", first=6, incidents=[record("b", "closed", 6, **silent)])
    assert [each["key"] for each in listed(dashboard) if each["open"]] == ["unseen"]


def test_a_partition_that_moves_away_takes_its_open_incidents():
    dashboard = Dashboard("test")
    dashboard.on_progress(Progress(partitions=[0, 1]))
    for partition in (0, 1):
        opened = record("", "open", 1, number=partition, partition=partition)
        show(dashboard, np.zeros(3), partition=partition, incidents=[opened])
    dashboard.on_progress(Progress(partitions=[1]))
    assert [each["key_id"] for each in listed(dashboard)] == ["1:"]
    assert [key["moved"] for key in overview(dashboard)["keys"]] == [False, True]


def test_an_outage_is_one_card_that_stays_open_with_its_last_member():
    dashboard, critical = Dashboard("test", "key"), {"severity": "critical", "group": "b#1"}
    outage = [
        record("b", "open", 0, magnitude=2.0, shared={"zone": "north", "rack": "7"}, **critical),
        record("a", "open", 1, magnitude=9.0, members=2, shared={"zone": "north", "rack": "7"}, **critical),
        record("c", "open", 2, magnitude=3.0, members=3, shared={"zone": "north"}, **critical),
        record("d", "open", 3, severity="critical", magnitude=1.5),
    ]
    show(dashboard, np.zeros(5), keys="abcde", incidents=outage)
    assert ranking(dashboard) == [*"bdace"]
    show(
        dashboard, np.zeros(5), keys="abcde", first=5, incidents=[replace(outage[0], status="closed", row=6)]
    )
    cards = {card["id"]: card for card in listed(dashboard)}
    assert [cards["b#1"][it] for it in ("members", "shared", "open", "group_open")] == [
        3,
        [("zone", "north")],
        False,
        True,
    ]
    assert (cards.keys(), [it["key"] for it in Views(dashboard, recent=True).members("b#1")]) == (
        {"b#1", "d#1"},
        [*"bac"],
    )
    summary = overview(dashboard)["summary"]
    assert [summary[it] for it in ("critical", "critical_open", "critical_keys")] == [2, 2, 3]
    assert (dashboard.counts["pages"], dashboard.counts["critical"]) == (2, 4)


def test_a_key_with_an_open_incident_is_the_last_to_be_dropped():
    dashboard = Dashboard("test", "key", max_keys=10)
    show(
        dashboard,
        [0, 0],
        keys=["dead", "old"],
        incidents=[record("dead", "open", 0), record("old", "closed", 1)],
    )
    for i in range(50):
        show(dashboard, [0], keys=[f"k{i}"], first=2 + i)
    assert ([card["key"] for card in listed(dashboard)], overview(dashboard)["summary"]["warnings"]) == (
        ["dead"],
        2,
    )


def test_a_key_is_retired_until_it_sends_again():
    dashboard = Dashboard("test", "key")
    show(dashboard, [0, 0], keys="ab", evicted=["a", "never seen"])
    assert [key["retired"] for key in overview(dashboard)["keys"]] == [True, False]
    show(dashboard, [0], keys="a", first=2)
    assert not detail(dashboard, "a")["retired"]


def test_the_demo_opens_on_an_outage_of_one_zone_and_a_frozen_pressure_is_one_incident():
    dashboard = Dashboard("test", "pump")
    list(
        transform(
            Monitor(key="pump", time="time", rate=1e-4, observers=[dashboard.on_scored]),
            next(readings(1900, 0)),
        )
    )
    dashboard.catch_up()
    (outage,) = (card for card in listed(dashboard) if card["group_open"] and card["members"] > 1)
    assert (outage["key"], outage["members"], outage["shared"]) == ("pump-05", 4, [("zone", "hilltop")])
    own = detail(dashboard, "pump-01")["cards"]
    assert [card["kind"] for card in own if 1440 <= card["start_row"] // 12 < 1530] == ["stuck"]


def test_a_search_finds_a_key_as_the_dashboard_shows_it():
    dashboard = Dashboard("test", "host,metric")
    show(
        dashboard, np.zeros(3), keys=["web-2,cpu", "web-2,disk", "web-1,cpu"], key_columns=("host", "metric")
    )
    assert (
        ranking(dashboard, search="web-2 CPU")
        == ranking(dashboard, search="host web-2 metric cpu")
        == ["web-2,cpu"]
    )


def test_intervals_that_close_at_one_row_are_all_drawn():
    dashboard = Dashboard("test")
    for times in ([0.0, 60], [120.0, 180], [120.0, 180]):
        show(dashboard, [1, 2], positions=np.array([7, 7]), times=np.array(times))
    assert latest(dashboard)["at"] == [0, 60, 120, 180]


@pytest.mark.parametrize(
    ("values", "doubt"),
    [
        ([], "No row has been judged yet."),
        ([1.0] * 20, "No row has scored above 0."),
        (([1.0] * 9 + [None] * 91) * 50, "91% of the rows had no value"),
        ([1.0] * 300 + ["ERR"] * 700, "70% of the rows were bad"),
        ([1.0] * 300, None),
    ],
)
def test_it_says_when_calm_may_only_be_ignorance(values, doubt):
    dashboard, noise = Dashboard("test"), np.random.default_rng(0).normal
    heat = pa.array([str(noise()) if value == 1 else value for value in values], pa.string())
    if values:
        monitor, bad = Monitor(observers=[dashboard.on_scored]), []
        list(transform(monitor, pa.table({"heat": heat}), on_reject=bad.append))
        dashboard.end(Progress(rows=len(values), rejected=len(bad)))
    summary = overview(dashboard)["summary"]
    assert summary["doubt"] is None if doubt is None else summary["doubt"].startswith(doubt)
    assert summary["knows"] == (len(values) > 20)


def test_categories_alone_are_counted_and_charted():
    dashboard = Dashboard("test")
    rare = {1: [Reason("status", category="418")]}
    show(dashboard, np.zeros((2, 0)), [1, 5], rare=rare)
    assert (dashboard.alerts_by_field, latest(dashboard)["peak"]) == ({"status": 1}, [1, 5])


@pytest.mark.parametrize("row", [0, 1, 150, 299])
@pytest.mark.parametrize("wrong", [0.0, 2.3e9])
def test_one_wrong_time_does_not_stretch_the_charts(row, wrong):
    dashboard, times = Dashboard("test"), 1.7e9 + 60.0 * np.arange(300)
    times[row] = wrong
    show(dashboard, np.zeros(300), np.full(300, 9), times=times)
    found = detail(dashboard, "", recent=False, zoom=(0, 3e9))
    for drawn in (found["whole"], *found["excerpts"]):
        assert (len(drawn["at"]), np.ptp(drawn["at"]) < 18_000) == (300, True)
    assert found["has_wrong_times"]


def test_the_first_row_after_a_long_silence_keeps_its_time():
    dashboard, times = Dashboard("test"), 1.7e9 + np.r_[np.arange(300.0), 30 * 86_400]
    show(dashboard, np.zeros(301), times=times)
    assert latest(dashboard)["at"] == times.tolist()
