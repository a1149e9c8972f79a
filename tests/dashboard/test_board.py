"""How keys are ranked, and which incidents are listed."""

import numpy as np
import pyarrow as pa

from streamrobust.dashboard import views
from streamrobust.dashboard.board import Board
from streamrobust.dashboard.fleet import readings
from streamrobust.monitor import Monitor
from streamrobust_connectors import transform
from tests.dashboard.support import record, show


def ranking(board, recent=True, **more):
    return [key["id"] for key in views.overview(board, recent=recent, **more)["keys"]]


def listed(board):
    return views.overview(board, recent=True)["incidents"]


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
        assert {7, *range(4900, 5000)} <= {each["incident"] for each in incidents}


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
    fields = views.detail(board, "1:", recent=True)["fields"]
    assert ranking(board) == ["1:", "0:"]
    assert {field["name"]: field["low"] for field in fields} == {"a": [np.inf], "b": [20], "c": [30]}
    assert board.alerts_by_field == {"c": 1}


def test_rows_that_a_rebalance_brings_again_count_once():
    board, scores = Board("test"), np.array([1, 9, 1, 1, 1, 8])
    opened, closed = record("", "open", 1), record("", "closed", 3)
    show(board, np.zeros(4), scores[:4], partition=0, incidents=[opened, closed])
    show(board, np.zeros(3), scores[:3], partition=0, incidents=[opened, record("", "ongoing", 2)])
    show(board, np.zeros(3), scores[3:], partition=0, first=3, incidents=[closed])
    detail = views.detail(board, "0:", recent=False)
    assert detail["buckets"]["peak"] == scores.tolist()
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
    for field, column in zip(views.detail(board, "", recent=True)["fields"], values.T, strict=True):
        assert np.abs(field["low"] - column).max() <= np.ptp(column) / 1000


def test_the_band_stays_on_the_forecast_when_another_check_raises_the_alert():
    board, rows = Board("test"), next(readings(1900, 0))
    monitor = Monitor(key="pump", time="time", rate=1e-4, observers=[board.on_scored, (seen := []).append])
    list(transform(monitor, [rows]))
    board.catch_up()
    (scored,) = seen
    replaced = np.flatnonzero((np.abs(scored.forecasts - scored.expected) > 0).any(axis=1))[-1]
    key, own = next(group for group in scored.groups if group.rows.stop > replaced)
    got = board.history.buckets(board.roster.slots[key], recent=True)
    assert own.stop - replaced <= 500
    np.testing.assert_allclose((got.band_low + got.band_high) / 2, scored.forecasts[own][-500:])
