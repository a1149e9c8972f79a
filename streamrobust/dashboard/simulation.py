"""A simulated fleet of pumps for `demo --serve`: daily cycles, faults of each kind, and outages of a zone."""

import itertools
import time
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from streamrobust.compiler.jit import Matrix

PUMPS = [f"pump-{number:02}" for number in range(1, 13)]
ZONES = np.array(["harbour", "hilltop", "riverside"] * 4)
FIELDS = ("flow", "pressure", "temperature", "vibration")
STEPS_A_DAY = 144
START, STEP = np.datetime64("2025-03-01T00:00", "s"), np.timedelta64(86_400 // STEPS_A_DAY, "s")
CALM_DAYS = 9  # The models have this long to learn the cycles.
FAULT_STEPS = 48  # A fault begins this often, somewhere in the fleet.
_LEVEL = np.array([120.0, 5.2, 58.0, 2.4])
_SWING = np.array([38.0, -0.55, 4.5, 0.3])  # over a day
_NOISE = np.array([2.2, 0.06, 0.45, 0.06])
_FAULTS = ("spike", "shift", "dip", "stuck", "missing", "outage", "spike")
_BURST_MAIN = np.array([-55.0, -1.6, 0.0, 0.0])  # what an outage does to the pump that is nearest
_SHIFT_STEPS, _OUTAGE_STEPS, _DIP_STEPS = 20 * STEPS_A_DAY, 70, 7


def readings(head_start: int, seconds: float) -> Iterator[pa.RecordBatch]:
    """Yield the first `head_start` steps in time at once, then one step every so many seconds, for ever."""
    steps = _steps()
    yield pa.concat_batches(itertools.islice(steps, head_start))
    for step in steps:
        time.sleep(seconds)
        yield step


def _steps() -> Iterator[pa.RecordBatch]:
    rng = np.random.default_rng(0)
    shape = len(PUMPS), len(FIELDS)
    level, phase = _LEVEL * rng.uniform(0.85, 1.15, shape), rng.uniform(-0.3, 0.3, (len(PUMPS), 1))
    offset, held, until, outage = np.zeros((4, *shape))
    outage_step, distances = 0, np.zeros((len(PUMPS), 1))
    kinds = itertools.cycle(_FAULTS)
    for step in itertools.count():
        angle = 2 * np.pi * step / STEPS_A_DAY + phase
        demand = -0.8 * np.cos(angle) - 0.35 * np.cos(2 * angle - 0.9)
        values = level + _SWING * demand + _NOISE * rng.standard_normal(shape)
        offset[until <= step] = held[until <= step] = 0
        if step >= CALM_DAYS * STEPS_A_DAY and step % FAULT_STEPS == 0:
            pump, field = rng.choice(np.argwhere(until <= step))
            if (kind := next(kinds)) == "outage":  # It reaches the zone's other pumps later, and less.
                is_hit = (ZONES[pump] == ZONES)[:, None]
                distances = (is_hit.cumsum() - is_hit[: pump + 1].sum())[:, None] % is_hit.sum()
                outage_step, outage = step, is_hit * _BURST_MAIN * 0.8**distances
            else:
                size = _NOISE[field] * rng.uniform(9, 16)
                offset[pump, field], held[pump, field], steps = _fault(kind, size, values[pump, field])
                until[pump, field] = step + steps
        values += outage * ((distances // 2 <= step - outage_step) & (step < outage_step + _OUTAGE_STEPS))
        yield _batch(step, np.where(held == 0, values + offset, held))


def _fault(kind: str, size: float, value: float) -> tuple[float, float, int]:
    """Return what is added to the field, the value that replaces it unless that is 0, and for how long."""
    return {
        "spike": (2 * size, 0.0, 1),
        "dip": (-size, 0.0, _DIP_STEPS),
        "shift": (size, 0.0, _SHIFT_STEPS),
        "stuck": (0.0, value, _OUTAGE_STEPS),
        "missing": (0.0, np.nan, _OUTAGE_STEPS),
    }[kind]


def _batch(step: int, values: Matrix) -> pa.RecordBatch:
    columns = {name: pa.array(values[:, j].round(3), from_pandas=True) for j, name in enumerate(FIELDS)}
    return pa.record_batch(
        {"pump": PUMPS, "zone": ZONES, "time": np.full(len(PUMPS), START + step * STEP), **columns}
    )
