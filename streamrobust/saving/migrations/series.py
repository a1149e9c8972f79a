"""Takes over a detector of version 1, whose cycles were tables of the steps between bins of time.

Its tables, level and noise say what a usual week of each field looks like, so that week is learned afresh.
"""

import numpy as np

from streamrobust.anomaly.series.cycles import DAY, DAYS
from streamrobust.anomaly.series.forecast import OPENING, Moment
from streamrobust.anomaly.series.history import (
    BLOCKS,
    CHANNELS,
    DISTANCE,
    DRIFT,
    HIGH,
    LOW,
    MEAN_HIGH,
    MEAN_LOW,
    REACH,
)
from streamrobust.anomaly.series.judging import Field, judge_signal
from streamrobust.anomaly.series.magnitude import DRIFT_MARGIN, rescale
from streamrobust.anomaly.series.scoring import Series, ring_of, set_moment
from streamrobust.compiler.jit import Floats, kernel
from streamrobust.compiler.records import on_stack

from ..versions import VERSION, Export
from .series_records import as_sensor

MOST_READINGS, RECENT_READINGS = 4096, 64  # the last come at the field's own interval
_CYCLES = {1: ("day", DAY), 2: ("week", 7 * DAY)}  # by the number of the model
_VALUE, _MEAN = range(2)  # the views whose landmarks were kept


def take_over(state: Series, old: Export) -> None:
    judge = old["values"]["judge"]
    kept = {"fields": old["values"]["fields"], "calibration": judge["tail"], VERSION: 2}
    state.restore(
        {"sizes": old["sizes"], "values": kept | {"known": {"sensor": as_sensor(judge["sensors"])}}}
    )
    for slot in range(len(state.sizes)):
        if judge["forecast"]["seen"][slot] > OPENING and judge["forecast"]["interval"][slot] > 0:
            times, values = _usual_week(judge["forecast"], slot)
            _learn(state, slot, times, np.nan_to_num(values))
            _widen(state.known[slot], slot, judge["marks"])


def _usual_week(old: Export, field: int) -> tuple[Floats, Floats]:
    interval, count, best = old["interval"][field], int(old["seen"][field]), int(old["loss"][field].argmin())
    span, count = (
        min(count * interval, max((DAYS + 1) * DAY, RECENT_READINGS * interval)),
        min(count, MOST_READINGS),
    )
    ago = np.arange(min(count, RECENT_READINGS)) * interval
    step = max(interval, span / MOST_READINGS)
    ago = np.concatenate([ago, np.arange(ago[-1] + step, span, step)[:MOST_READINGS]])[::-1]
    times = old["time"][field] - ago
    values = np.full(len(times), old["level"][field, best])
    if best in _CYCLES:
        name, period = _CYCLES[best]
        steps = old[name]["steps"][field] * old[name]["unit"][field].item()
        shape = np.cumsum(steps - steps.mean(), dtype=float)
        middles = (np.arange(len(shape)) + old[name]["phase"][field]) * period / len(shape)
        values += (
            np.interp(times, middles, shape, period=period)
            - shape[int(times[-1] % period / period * len(shape))]
        )
    return times, values + old["scale"][field, best] * np.random.default_rng(0).normal(size=len(times))


_new_moment = on_stack(Moment)


@kernel
def _learn(state: Series, slot: int, times: Floats, values: Floats) -> None:
    moment = _new_moment()
    for i in range(len(times)):
        set_moment(moment, times[i], 0.0, 0.0)
        judge_signal(state.known[slot], ring_of(state, slot), moment, values[i], True, state.findings[slot])


def _widen(field: Field, slot: int, marks: Export) -> None:
    """A usual week has no spikes and does not wander. The landmarks tell how far the field really went."""
    history, forecast, counts = field.history, field.forecast, marks["count"][slot]
    if not (counts[_VALUE] and counts[_MEAN] and forecast.unit):
        return
    ends = np.array([marks["values"][slot, view, [counts[view] - 1, 0]] for view in (_VALUE, _MEAN)])
    extremes = np.clip((ends - forecast.origin) / forecast.unit * [1, -1], -1e30, 1e30).ravel()
    known = history.extremes[:DISTANCE]
    wander = extremes[MEAN_HIGH] + extremes[MEAN_LOW] - known[MEAN_HIGH] - known[MEAN_LOW]
    floors = np.zeros((CHANNELS, BLOCKS))
    floors[:DISTANCE], floors[DRIFT] = extremes[:, None], wander / (2 * DRIFT_MARGIN)
    floors[REACH] = (extremes[HIGH] + extremes[LOW]) / 2
    history.blocks, known[:] = np.fmax(history.blocks, floors), np.fmax(known, extremes)
    rescale(field.magnitudes, history, forecast.interval)
