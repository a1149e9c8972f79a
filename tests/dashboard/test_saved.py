"""What the dashboard keeps through a restart."""

import lzma
import time
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pytest

from streamrobust.dashboard import incidents as kept
from streamrobust.dashboard import saved
from streamrobust.dashboard.dashboard import Dashboard
from streamrobust.dashboard.saved import PREFIX, WatchedMonitor
from streamrobust.monitor import Monitor
from streamrobust_connectors import Batch, Progress, StreamError
from tests.dashboard.support import detail, overview

SETTINGS = {"key": "pump", "time": "at", "rate": 1e-6}
STEPS = 3000


@pytest.fixture(scope="module")
def rows():
    """Pump a has a fault that ends. Pump b has one that begins at step 1,990, and pump c dies."""
    values = np.random.default_rng(0).normal(50, 1, (STEPS, 3, 2))
    values[700:715, 0, 0] += 60
    values[1990:2100, 1, 1] += 60
    steps = np.arange(STEPS).repeat(3)
    columns = {"pump": ["a", "b", "c"] * STEPS, "at": 1_700_000_000 + 60 * steps}
    rows = pa.record_batch(columns | {"heat": values[..., 0].ravel(), "rpm": values[..., 1].ravel()})
    return rows.filter((steps < 1500) | (np.arange(len(rows)) % 3 < 2))


def at_step(step):
    return 2 * step + 1500


class Store:
    """Holds state as a connector does."""

    def __init__(self):
        self.head, self.parts = None, {}

    def run(self, dashboard, rows, start, stop, partition=None, **settings):
        monitor = WatchedMonitor(dashboard, **SETTINGS | settings) if dashboard else Monitor(**SETTINGS)
        if self.head:
            monitor.restore(self.head, self.parts.items())
        for first in range(start, stop, 1000):
            own = np.arange(first, min(first + 1000, stop))
            monitor.process(Batch(rows.take(own), own, partition=partition))
        self.head, self.changed = monitor.snapshot()
        parts = self.parts | {name: monitor.part(name) for name in self.changed}
        self.parts = {name: data for name, data in parts.items() if data is not None}
        return dashboard


def shown(dashboard):
    """Return all that the dashboard can show of keys and incidents."""
    view = overview(dashboard)
    charts = [detail(dashboard, it["key_id"], incident=it["id"]) for it in view["incidents"]]
    charts += [detail(dashboard, key, recent=True) for key in "abc"]
    for chart in charts:
        del chart["lately"]
    return msgspec.json.decode(msgspec.json.encode([view["incidents"], charts]))


def critical(dashboard):
    return {card["key"]: card for card in overview(dashboard)["incidents"] if card["critical"]}


@pytest.mark.parametrize("partition", [None, 2])
def test_a_restart_changes_nothing_that_the_dashboard_shows(rows, partition):
    store, cut = Store(), at_step(2000)
    before = store.run(Dashboard("test"), rows, 0, cut, partition)
    after = store.run(Dashboard("test"), rows, cut, cut, partition)
    assert store.changed == []
    assert {key: card["open"] for key, card in critical(after).items()} == {"a": False, "b": True, "c": True}
    assert shown(after)[1][-3:][0] == shown(before)[1][-3:][0]
    assert overview(after)["summary"]["doubt"].startswith("No row has been judged since the restart")

    resumed = store.run(Dashboard("test"), rows, cut, len(rows), partition)
    unbroken = Store().run(Dashboard("test"), rows, 0, len(rows), partition)
    for key in "ab":
        assert critical(resumed)[key] == critical(unbroken)[key]
        views = (detail(it, key, incident=critical(it)[key]["id"]) for it in (resumed, unbroken))
        assert len(set(map(msgspec.json.encode, views))) == 1


def test_state_with_no_dashboard_still_shows_what_is_open(rows):
    store, cut = Store(), at_step(2000)
    store.run(None, rows, 0, cut)
    dashboard = store.run(Dashboard("test"), rows, cut, cut)
    assert {key: card["kind"] == "silent" for key, card in critical(dashboard).items()} == {
        "b": False,
        "c": True,
    }
    assert critical(dashboard)["b"]["start"] == 1_700_000_000 + 60 * 1990
    assert overview(dashboard)["summary"]["critical_open"] == 2


def test_an_incident_that_ended_in_a_run_with_no_dashboard_is_not_shown_as_open(rows):
    store, cut = Store(), at_step(2000)
    store.run(Dashboard("test"), rows, 0, cut)
    store.run(None, rows, cut, len(rows))
    dashboard = store.run(Dashboard("test"), rows, 0, 0)
    assert (critical(dashboard)["a"]["open"], critical(dashboard)["b"]["open"]) == (False, False)


def test_a_partition_that_comes_back_brings_what_another_worker_saw(rows):
    store, dashboard, cut = Store(), Dashboard("test"), at_step(2000)
    dashboard.on_progress(Progress(partitions=[2]))
    store.run(dashboard, rows, 0, cut, 2)
    dashboard.on_progress(Progress(partitions=[]))
    other = store.run(Dashboard("test"), rows, cut, len(rows), 2)
    store.run(dashboard, rows, 0, 0, 2).on_progress(Progress(partitions=[2]))
    assert (critical(dashboard)["b"], detail(dashboard, "b")["rows"]) == (critical(other)["b"], STEPS)


def test_fields_may_change_at_a_restart(rows):
    store, cut = Store(), at_step(2000)
    store.run(Dashboard("test"), rows, 0, cut, fields=["rpm"])
    dashboard = store.run(Dashboard("test"), rows, cut, cut + 2)
    (last,) = detail(dashboard, "a", recent=True)["excerpts"]
    values = dict(zip(dashboard.fields, (field["low"][-2:] for field in last["fields"]), strict=True))
    assert values["rpm"] == rows["rpm"].take([cut - 2, cut]).to_pylist()
    assert np.isnan(values["heat"]).tolist() == [True, False]


def test_closed_incidents_leave_the_state_after_their_time(rows, monkeypatch):
    store, now = Store(), time.time()
    closed = critical(store.run(Dashboard("test"), rows, 0, at_step(2000)))["a"]["id"]
    for days, is_kept in ((29, True), (31, False)):
        monkeypatch.setattr(kept.time, "time", lambda days=days: now + days * 86_400)
        dashboard = store.run(Dashboard("test"), rows, 0, 0)
        assert ("a" in critical(dashboard), any(closed in name for name in store.parts)) == (is_kept, is_kept)
        assert "b" in critical(dashboard)


def test_the_saved_charts_keep_within_their_room_and_lose_no_peak(rows, monkeypatch):
    monkeypatch.setattr(saved, "ROWS_BYTES", 3 * 88 * 20)
    monkeypatch.setattr(saved, "BUCKETS_BYTES", 3 * 144 * 30)
    store = Store()
    store.run(Dashboard("test"), rows, 0, len(rows))
    assert max(len(data) for name, data in store.parts.items() if name.startswith(saved.KEY)) < 9000
    dashboard = store.run(Dashboard("test"), rows, 0, 0)
    assert len(detail(dashboard, "a", recent=True)["excerpts"][0]["at"]) == 20
    whole = detail(dashboard, "a")["whole"]
    assert (sum(whole["rows"]), max(whole["fields"][0]["high"]) > 110) == (STEPS, True)


def test_damage_is_reported(rows):
    store = Store()
    store.run(Dashboard("test"), rows, 0, 300)
    store.parts[f"{PREFIX}key/a"] = b"junk"
    with pytest.raises(StreamError, match="cannot restore the dashboard's saved state"):
        store.run(Dashboard("test"), rows, 0, 0)


def test_what_release_0_3_0_saved_opens_whole():
    """Pump a's heat was 60 too high from step 200 to 214, and pump b's rpm from step 390 to the last, 399."""
    stored = lzma.decompress((Path(__file__).parents[1] / "saved/dashboard/0.3.0.msgpack.xz").read_bytes())
    store, values = Store(), np.random.default_rng(0).normal(50, 1, (400, 2, 2)).round(2)
    store.head, store.parts = msgspec.msgpack.decode(stored)
    dashboard = store.run(Dashboard("test"), None, 0, 0)
    cards = [(it["key"], it["start_row"], it["open"]) for it in overview(dashboard)["incidents"]]
    assert cards == [("a", 400, False), ("a", 546, False), ("b", 781, True)]

    found = detail(dashboard, "a", incident="7873f8ff175d2d09")
    (heat, rpm), (rows,) = found["whole"]["fields"], found["excerpts"]
    assert (found["rows"], found["critical"], np.flatnonzero(~np.isnan(heat["marked"])).tolist()) == (
        400,
        2,
        [200, 201],
    )
    assert (heat["low"][:200], np.isfinite(rpm["low"]).sum()) == (values[:200, 0, 0].tolist(), 397)
    assert (
        np.median(heat["band_low"][150:200]) < 50 < np.median(heat["band_high"][150:200]),
        heat["high"],
    ) == (True, None)
    assert set(rows["position"]) >= set(range(336, 465, 2))
    assert detail(dashboard, "b", recent=True)["excerpts"][0]["fields"][1]["marked"][390:] == list(
        values[390:, 1, 1] + 60
    )
