import numpy as np

from streamrobust.monitor import Monitor
from tests.streaming import MONDAY, as_batches, feed


def test_a_dropped_key_closes_its_incident_and_its_next_has_another_id():
    heat = np.random.default_rng(0).normal(size=1040)
    heat[[499, 1039]] = 90
    monitor = Monitor(key="pump", max_keys=1, rate=1e-6)
    feed(monitor, as_batches({"pump": ["a"] * 500 + ["b"] * 20 + ["a"] * 520, "heat": heat}), finish=False)
    first, dropped, second = monitor.latest_incidents()
    assert [(it.row, it.status, it.incident) for it in (first, dropped, second)] == [
        (499, "open", 1),
        (509, "closed", 1),
        (1039, "open", 1),
    ]
    assert first.id == dropped.id != second.id
    assert [(it.id, it.labels) for it in monitor.open_incidents()] == [(second.id, {"pump": "a"})]


def test_keys_that_come_and_go_leave_nothing_behind():
    feed(monitor := Monitor(key="k", max_keys=10), as_batches({"k": range(500), "x": [0.5] * 500}))
    assert len(monitor.snapshot().changed) <= 10


def in_turn(keys, turns):
    rng, rows = np.random.default_rng(0), np.arange(keys * turns)
    return {"k": rows % keys, "at": MONDAY + 60 * (rows // keys), "x": rng.normal(size=len(rows))}


def test_one_key_too_many_costs_only_its_own_rows_and_says_so_at_once():
    monitor = Monitor(key="k", time="at", max_keys=5, emit="all")
    lines, rejects = feed(monitor, as_batches(in_turn(6, 100), [6]))
    assert rejects[0] == (5, "there is no room for the key: raise --max-keys from 5")
    assert [reject.position for reject in rejects] == list(range(5, 600, 6))
    assert {line["key"] for line in lines if line["score"]} == set("01234")
    assert "100 rows of further keys were left out" in monitor.summary()[-1]


def test_the_log_tells_of_a_key_too_many_where_rows_are_gathered(caplog):
    _, rejects = feed(Monitor(key="k", time="at", every="1m", max_keys=5), as_batches(in_turn(6, 20)))
    assert (rejects, caplog.messages) == (
        [],
        ["'5' is left out: there is no room for the key: raise --max-keys from 5"],
    )
