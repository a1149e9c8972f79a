"""One key's detectors, and how their scores become one."""

from typing import Any

from streamrobust.anomaly import RobustDetector
from streamrobust.anomaly.explanation import MinChange

from .cells import Floats

SEED = 0  # a resumed or replayed run must give the same scores


class Scorer:
    """Scores rows across their fields."""

    def __init__(self, *, timed: bool, min_change: MinChange) -> None:
        self.across = RobustDetector(min_change=min_change or None, absent="missing", seed=SEED)

    def run(
        self,
        names: tuple[str, ...],
        times: Floats,
        values: Floats,
        threshold: float,
        scores: Floats,
        expected: Floats,
        shares: Floats,
    ) -> None:
        """Score each row, then learn it. Rows that reach the threshold get `expected` and `shares`."""
        self.across._watch(names, values, threshold, scores, expected, shares)

    def export(self) -> dict[str, Any]:
        return {"across": self.across}

    def restore(self, saved: dict[str, Any]) -> None:
        self.across = saved["across"]
