"""The detectors of 0.2.0, which had an array for each quantity where there is now a record for each field."""

from typing import Any

import numpy as np

from ..versions import Export

_MODEL = ("level", "moved", "gain", "pull", "run", "miss", "loss", "slow_level", "slow_scale")


def as_records(old: Export) -> Export:
    judge = old["judge"]
    forecast, history, sensors = dict(judge["forecast"]), judge["history"], judge["sensors"]
    forecast["models"] = {name: forecast[name] for name in _MODEL}
    forecast["noise"] = forecast["noise"] | {
        "profile": forecast["noise"]["profile"].astype(np.float32),
        "counts": np.clip(np.nan_to_num(forecast["noise"]["counts"]), 0, 1024).astype(np.int16),
    }
    for name in ("days", "own"):
        shapes = forecast[name]["shapes"]
        forecast[name] = forecast[name] | {"usual": shapes[:, 0], "oldest": shapes[:, 1]}
    # No record error was kept, so that channel starts at 6 deviations, which noise does not reach.
    history = history | {
        name: np.insert(history[name], 4, 6.0, 1) for name in ("blocks", "current", "extremes")
    }
    known = judge | {
        "sensor": as_sensor(sensors),
        "forecast": forecast,
        "history": history | {"blocks": history["blocks"].astype(np.float32)},
    }
    rings = _with_flags(np.concatenate([forecast["days"]["means"], forecast["own"]["means"]], axis=1).T)
    return old | {"calibration": old["tail"], "known": known, "rings": rings}


def as_sensor(old: Export) -> Export:
    return old | {"is_counter": old["counter"] > 0}


def _with_flags(codes: Any) -> Any:
    """Give a half float's last bit to the flag. The code of an empty slot was −32768, and is now 0."""
    sizes = (np.abs(codes.astype(np.int32)) + 1) // 2 * 2 + 2
    return np.where(codes == -32768, 0, np.where(codes < 0, -sizes, sizes)).astype(np.int16)


def without_estimators(old: Export) -> Export:
    """A monitor's key held two estimators, and its held rows had no offsets."""
    built = {"multivariate": old["across"], "seasonal": old["along"]}
    states = {name: detector._state.export() for name, detector in built.items() if detector is not None}
    held = [
        {"names": names, "rows": np.column_stack([times, np.zeros(len(times)), values])}
        for names, times, values in old["held"]
    ]
    return old | {"detectors": states or None, "held": held}
