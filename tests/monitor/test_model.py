"""Train on history, then watch another source."""

import numpy as np
import pytest

import streamrobust
from streamrobust.monitor import Monitor
from streamrobust.monitor.incidents.record import pages
from streamrobust.monitor.model import pooled
from streamrobust_connectors import StreamError
from tests.monitor.support import blips, fleet, watch
from tests.streaming import MONDAY, as_batches, feed, feed_with_restarts, first_critical, pumps

SETTINGS = {"key": "pump", "time": "at"}
COLUMNS = pumps(3000, keys=3) | {"at": MONDAY + 60 * np.arange(3000)}


def part(wanted, columns=COLUMNS):
    return {name: column[wanted] for name, column in columns.items()}


def trained(columns, **settings):
    feed(monitor := Monitor(emit="incidents", **SETTINGS | settings), as_batches(columns))
    return monitor.model()


def scores(lines):
    return [line["score"] for line in lines]


def test_a_saved_model_goes_on_as_one_run_would(tmp_path):
    streamrobust.save(trained(part(slice(2000))), path := tmp_path / "fleet.model")
    wanted = scores(feed(Monitor(emit="all", **SETTINGS), as_batches(COLUMNS))[0])[2000:]
    batches = as_batches(part(slice(2000, None)), [1, 2, 500])
    assert (
        scores(feed_with_restarts(lambda: Monitor(emit="all", model=path, **SETTINGS), batches)[0]) == wanted
    )


def test_the_time_between_the_sources_is_no_incident():
    history, live = part(slice(1000)), part(slice(2000, None))
    history["heat"] = history["heat"] + 500 * (np.arange(1000) == 980)
    live["heat"] = live["heat"] + 500 * (np.arange(1000) == 5)
    lines, _ = feed(
        Monitor(emit="incidents", rate=1e-4, model=trained(history), **SETTINGS), as_batches(live)
    )
    assert [it["fields"][0]["value"] for it in first_critical(lines)] == [live["heat"][5]]
    assert "missing" not in {line["kind"] for line in lines}


def test_a_saved_model_knows_the_usual_pauses_and_the_routine():
    columns = fleet(blips, keys=20, rows=900)
    columns["idle"] = np.where(np.arange(18_000) // 20 % 100 < 40, np.nan, columns["value"])
    history, live = part(slice(12_000), columns), part(slice(12_000, None), columns)
    live["value"] = live["value"] + 2e4 * (live["host"] == "h003") * (np.arange(6000) < 100)
    feed(monitor := Monitor(key="host", time="at"), as_batches(history))
    found = watch(live, model=monitor.model())
    assert [it.key for it in pages(found)] == ["h003"]
    assert "missing" not in {it.kind for it in found}


def test_partitions_take_the_keys_that_they_meet_and_pool_them_again():
    earlier, live = trained(part(slice(2000))), part(slice(2000, None))
    parts = [trained(part(live["pump"] == key, live), model=earlier) for key in ("p0", "p1")]
    wanted = {"p0": parts[0].models["p0"], "p1": parts[1].models["p1"], "p2": earlier.models["p2"]}
    assert pooled(parts, earlier).models == wanted != earlier.models
    with pytest.raises(ValueError, match="several partitions have a model for the same key"):
        pooled([parts[0], parts[0]], earlier)


def test_a_model_of_other_keys_or_intervals_is_refused_by_name():
    model = trained(part(slice(100)))
    with pytest.raises(StreamError, match="every was not set and is now '5m'"):
        Monitor(every="300s", model=model, **SETTINGS)
    with pytest.raises(ValueError, match="not from a RobustRegressor"):
        Monitor(model=streamrobust.linear_model.RobustRegressor())


@pytest.mark.parametrize(("first", "is_noted"), [(1500, True), (2000, False)])
def test_the_summary_says_when_rows_overlap_the_history(first, is_noted):
    monitor = Monitor(model=trained(part(slice(2000))), **SETTINGS)
    feed(monitor, as_batches(part(slice(first, None)), [7]))
    assert any("For 3 of the keys, the rows begin within" in line for line in monitor.summary()) == is_noted
