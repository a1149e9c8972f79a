import numpy as np

from streamrobust.monitor import Monitor
from tests.streaming import as_batches, feed


def test_incidents_are_a_second_output_and_keep_their_id_apart_after_an_eviction():
    heat = np.random.default_rng(0).normal(size=1001)
    heat[[499, 1000]] = 90
    monitor = Monitor(key="pump", max_keys=1, rate=1e-6)
    lines, _ = feed(
        monitor, as_batches({"pump": ["a"] * 500 + ["b"] + ["a"] * 500, "heat": heat}), finish=False
    )
    assert [line["row"] for line in lines] == [499, 1000]
    first, dropped, second = monitor.latest_incidents()
    assert [(it.row, it.status) for it in (first, dropped, second)] == [
        (499, "open"),
        (500, "closed"),
        (1000, "open"),
    ]
    assert first.id == dropped.id
    assert [(it.id, it.labels) for it in monitor.open_incidents()] == [(second.id, {"pump": "a"})]


def test_keys_that_come_and_go_leave_nothing_behind():
    feed(monitor := Monitor(key="k", max_keys=10), as_batches({"k": range(500), "x": [0.5] * 500}))
    assert len(monitor.snapshot().changed) <= 10
