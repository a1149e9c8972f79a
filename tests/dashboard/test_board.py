"""How keys are ranked, and which incidents are listed."""

import numpy as np
import pyarrow as pa
import pytest

from streamrobust.dashboard import views
from streamrobust.dashboard.board import Board
from streamrobust.dashboard.fleet import readings
from streamrobust.monitor import Monitor
from streamrobust_connectors import Progress, transform
from tests.dashboard.support import latest_rows, record, show


def ranking(board, recent=True, **more):
    return [key["id"] for key in views.overview(board, recent=recent, **more)["keys"]]


def listed(board):
    return views.overview(board, recent=True)["incidents"]


def latest(board, id=""):
    return views.detail(board, id, recent=True)["excerpts"][0]


def test_open_incidents_come_first_and_old_trouble_fades():
    board, keys = Board("test", "key"), ["calm", "old", "fresh", "stuck"]
    show(board, np.zeros(4), [1, 40, 1, 1], keys=keys)
    show(board, np.zeros(4000), keys=keys, first=4)
    stuck = record("stuck", "ongoing", 4007, kind="stuck", peak=0.0)
    show(board, np.zeros(4), [1, 1, 20, 1], keys=keys, first=4004, incidents=[stuck])
    assert ranking(board) == ["stuck", "fresh", "old", "calm"]
    assert ranking(board, recent=False) == ["old", "fresh", "stuck", "calm"]
    assert ranking(board, search="S") == ["stuck", "fresh"]


def test_an_incident_is_listed_once_from_opening_to_closing():
    board = Board("test")
    show(board, [0], incidents=[record("", "open", 0), record("", "ongoing", 0)])
    show(board, [0], first=1, incidents=[record("", "ongoing", 1, peak=9.0)])
    assert [(each["open"], each["peak_score"]) for each in listed(board)] == [(True, 9)]
    show(board, [0], first=2, incidents=[record("", "closed", 2, kind="change of regime")])
    assert [(each["open"], each["kind"]) for each in listed(board)] == [(False, "change of regime")]


def test_the_worst_incidents_outlast_thousands_of_later_ones():
    board = Board("test")
    records = [record("", "closed", i, number=i, peak=99.0 if i == 7 else 4.0) for i in range(5000)]
    show(board, np.zeros(5000), incidents=records)
    for incidents in (listed(board), views.detail(board, "", recent=False)["incidents"]):
        assert len(incidents) == 200
        assert {7, *range(4950, 5000)} <= {each["incident"] for each in incidents}


def test_a_key_whose_model_is_dropped_has_no_open_incident():
    heat = np.random.default_rng(0).normal(size=403)
    heat[400] = 1e6
    rows = pa.table({"key": ["a"] * 401 + ["b", "c"], "heat": heat})
    for length, still_open in ((402, 1), (403, 0)):
        board = Board("test", "key")
        list(transform(Monitor(key="key", max_keys=2, rate=1e-6, observers=[board.on_scored]), rows[:length]))
        board.catch_up()
        assert len(board.ledger.open_now()) == still_open


def test_partitions_have_keys_of_their_own_and_may_order_fields_differently():
    board = Board("test")
    show(board, [[1, 2]], names=("a", "b"), partition=0)
    show(board, [[30, 20]], [9], names=("c", "b"), partition=1)
    fields = latest(board, "1:")["fields"]
    assert ranking(board) == ["1:", "0:"]
    assert board.fields == ("a", "b", "c")
    np.testing.assert_array_equal([field["values"] for field in fields], [[np.nan], [20], [30]])
    assert board.alerts_by_field == {"c": 1}


def test_rows_that_a_rebalance_brings_again_count_once():
    board, scores = Board("test"), np.array([1, 9, 1, 1, 1, 8])
    opened, closed = record("", "open", 1), record("", "closed", 3)
    show(board, np.zeros(4), scores[:4], partition=0, incidents=[opened, closed])
    show(board, np.zeros(3), scores[:3], partition=0, incidents=[opened, record("", "ongoing", 2)])
    show(board, np.zeros(3), scores[3:], partition=0, first=3, incidents=[closed])
    detail = views.detail(board, "0:", recent=False)
    assert detail["whole"]["peak"] == scores.tolist()
    assert (detail["rows"], detail["alerts"], board.alerts) == (6, 2, 2)
    assert [each["open"] for each in listed(board)] == [False]


def test_more_keys_in_one_batch_than_the_board_holds():
    board = Board("test", "key", max_keys=20)
    show(board, np.zeros(30), [50] + [4] * 29, keys=[f"k{i}" for i in range(30)])
    assert (len(board.roster.slots), board.alerts) == (20, 30)
    assert ranking(board, recent=False)[0] == "k0"


def test_rounding_keeps_small_changes_of_large_values():
    values = np.random.default_rng(0).normal([1.7e9, 0, 0], [1, 1e-200, 1e300], (100, 3))
    board = Board("test")
    show(board, values)
    assert [field["values"] for field in latest(board)["fields"]] == values.T.tolist()
    show(board, values.repeat(20, axis=0), first=100)
    for field, column in zip(views.detail(board, "", recent=False)["whole"]["fields"], values.T, strict=True):
        assert np.abs(field["low"][25::5] - column).max() <= np.ptp(column) / 1000


def test_the_band_stays_on_the_forecast_when_another_check_raises_the_alert():
    board, rows = Board("test"), next(readings(1900, 0))
    monitor = Monitor(key="pump", time="time", rate=1e-4, observers=[board.on_scored, (seen := []).append])
    list(transform(monitor, [rows]))
    board.catch_up()
    (scored,) = seen
    replaced = np.flatnonzero((np.abs(scored.forecasts - scored.expected) > 0).any(axis=1))[-1]
    key, own = next(group for group in scored.groups if group.rows.stop > replaced)
    got = latest_rows(board, key)
    assert own.stop - replaced <= 500
    np.testing.assert_allclose((got.band_low + got.band_high) / 2, scored.forecasts[own][-500:])


def test_a_critical_or_long_incident_outlasts_higher_single_alerts():
    board, week = Board("test"), 7 * 86_400_000_000
    records = [record("", "closed", i, number=i, peak=60.0) for i in range(1000)]
    records[3] |= {"kind": "missing", "peak_score": 0.0, "end": week}
    records[5] |= {"severity": "critical", "peak_score": 4.0}
    show(board, np.zeros(1000), times=np.arange(1000), incidents=records)
    assert {3, 5} <= {each["incident"] for each in listed(board)}


def test_a_key_that_falls_silent_is_listed_until_it_sends_again():
    board = Board("test", "key")
    show(board, np.zeros(4), keys="ab")
    silence = record("b", "open", 4, kind="missing", severity="critical", fields=[], start_row=3)
    for first in (4, 4, 5):  # once more after a rebalance
        show(
            board, [0], keys="a", first=first, incidents=[silence, silence | {"key": "unseen"}] * (first == 4)
        )
    assert [(each["key"], each["kind"], each["end"]) for each in listed(board)] == [
        ("b", "silent", 5),
        ("unseen", "silent", 5),
    ]
    assert (ranking(board)[-1], board.ledger.opened, board.ledger.critical) == ("a", 2, 2)
    assert views.detail(board, "unseen", recent=False, incident=1)["excerpts"] == []
    show(board, [0], keys="b", first=6, incidents=[silence | {"row": 6, "status": "closed", "end_row": 6}])
    assert [each["key"] for each in listed(board) if each["open"]] == ["unseen"]


def test_a_partition_that_moves_away_takes_its_open_incidents_and_brings_them_back():
    board = Board("test")
    for partition in (0, 1):
        show(board, np.zeros(3), partition=partition, incidents=[record("", "open", 1)])
    board.on_progress(Progress(partitions=[1]))
    assert [each["id"] for each in listed(board)] == ["1:"]
    assert [key["moved"] for key in views.overview(board, recent=True)["keys"]] == [False, True]
    board.on_progress(Progress(partitions=[0, 1]))
    show(board, np.zeros(3), partition=0, incidents=[record("", "open", 1), record("", "ongoing", 2)])
    assert (len(listed(board)), board.ledger.opened) == (2, 2)


def test_categories_alone_are_counted_and_charted():
    board = Board("test")
    rare = {1: [{"field": "status", "category": "418"}]}
    show(board, np.zeros((2, 0)), [1, 5], rare=rare)
    assert (board.alerts_by_field, latest(board)["score"]) == ({"status": 1}, [1, 5])


@pytest.mark.parametrize("row", [0, 1, 150, 299])
@pytest.mark.parametrize("wrong", [0.0, 2.3e9])
def test_one_wrong_time_does_not_stretch_the_charts(row, wrong):
    board, times = Board("test"), 1.7e9 + 60.0 * np.arange(300)
    times[row] = wrong
    show(board, np.zeros(300), np.full(300, 9), times=times)
    detail = views.detail(board, "", recent=False, zoom=(0, 3e9))
    for drawn in (detail["whole"], detail["whole"]["fields"][0]["marks"], *detail["excerpts"]):
        assert (len(drawn["at"]), np.ptp(drawn["at"]) < 18_000) == (300, True)
    assert detail["strays"]


def test_the_first_row_after_a_long_silence_keeps_its_time():
    board, times = Board("test"), 1.7e9 + np.r_[np.arange(300.0), 30 * 86_400]
    show(board, np.zeros(301), times=times)
    assert latest(board)["at"] == times.tolist()
