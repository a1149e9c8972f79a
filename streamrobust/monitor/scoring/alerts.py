"""The count of alerts, for the summary."""

import msgspec
import numpy as np

from streamrobust.pipeline.stages import AcrossKeysStage, KeyedBatch, Models

from ..findings import Findings
from ..rows import MonitorRows


class AlertsState(msgspec.Struct):
    count: int = 0
    rows: int = 0
    judged: bool = False  # Some score was above 0.


class Alerts(AcrossKeysStage[MonitorRows, Findings]):
    name = "alerts"

    def __init__(self, threshold: float) -> None:
        self.state = AlertsState()
        self._threshold = threshold

    def run(self, batch: KeyedBatch[MonitorRows], found: Findings) -> None:
        state, scores = self.state, found.scores.scores
        state.count += int(np.count_nonzero(scores >= self._threshold))
        state.rows += len(scores)
        state.judged |= bool(scores.any())

    def summary(self, models: Models) -> list[str]:
        count, rows = self.state.count, self.state.rows
        share = count / max(rows, 1)
        lines = [f"Alerts: {count:,} ({share:.2%} of rows) with a score of {self._threshold:.3g} or more"]
        if rows and not self.state.judged:
            lines.append("Note: Every score was 0. The first 60 or so rows of each key are not judged.")
        return lines
