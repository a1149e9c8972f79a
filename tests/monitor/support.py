"""Made fleets, and the records that a monitor gives for them."""

import numpy as np

from streamrobust.monitor import Monitor
from tests.streaming import MONDAY, as_batches


def steady(rng, size):
    return rng.normal(1000, 20, size)


def blips(rng, size):
    return steady(rng, size) + 5e4 * (rng.random(size) < 0.004)


def long(present=None, *, step=60, **fields):
    """Return rows in time order, from arrays of (time, key). A list is a column that describes each key."""
    shape = next(np.shape(it) for it in fields.values() if not isinstance(it, list))
    present = np.ones(shape, bool) if present is None else present
    turn, key = np.nonzero(present)
    cells = {name: np.array(it)[key] if isinstance(it, list) else it[present] for name, it in fields.items()}
    return {
        "at": MONDAY + step * turn,
        "host": np.array([f"h{it:03}" for it in range(shape[1])])[key],
        **cells,
    }


def fleet(make, *, keys, rows, seed=0):
    return long(value=make(np.random.default_rng(seed), (rows, keys)))


def servers(rows, keys, seed=0):
    rng = np.random.default_rng(seed)
    return {name: rng.normal(level, level / 50, (rows, keys)) for name, level in (("ms", 50), ("mb", 900))}


def watch(columns, cuts=(), **settings):
    """Return the typed records of a whole stream."""
    monitor, found = Monitor(**{"key": "host", "time": "at"} | settings), []
    for batch in as_batches(columns, cuts):
        monitor.process(batch)
        found += monitor.latest_incidents()
    monitor.finish()
    return found + monitor.latest_incidents()


def turn_of(record, step=60):
    return round((record.time / 1e6 - MONDAY) / step)
