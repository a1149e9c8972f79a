"""`streamrobust demo`."""

import math
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.csv

import streamrobust_connectors
from streamrobust_connectors.ports import Sink

from .options import option
from .page import DEMO_PORT, serve_demo
from .terminal import Display

LABEL = "anomaly"
SHOWN = 12  # alerts
RATES = (0.001, 0.01, 0.07)  # the default, and up to the share of anomalies in this data


class _FirstAlerts:
    """A sink that keeps every score, and passes on the first few alerts."""

    def __init__(self, shown: Sink) -> None:
        self.batches: list[pa.RecordBatch] = []
        self._shown = shown
        self._room = SHOWN

    def write(self, rows: pa.RecordBatch) -> None:
        self.batches.append(rows)
        alerts = rows.filter(rows["alert"])[: self._room]
        self._room -= len(alerts)
        self._shown.write(alerts)

    def mark(self) -> None:
        return None

    def close(self, ok: bool) -> None:
        pass


def demo(
    serve: Annotated[
        bool, option(None, "Replay simulated pumps on a live page instead.", None, "--serve")
    ] = False,
    port: Annotated[int, option("N", "The port of that page.", min=0, max=65535)] = DEMO_PORT,
) -> None:
    """Monitor the space shuttle telemetry that ships with river, and check the alerts against its labels."""
    if serve:
        serve_demo(port)
        return
    from river.datasets import Shuttle

    from streamrobust.monitor import Monitor

    path, monitor = Shuttle().path, Monitor(ignore=[LABEL], emit="all")
    with Display() as display:
        display.say("Nine sensors of a NASA space shuttle, a row at a time, with no training and no labels.")
        display.say(f"streamrobust monitor {path} --ignore {LABEL}", style="dim")
        display.say(
            f"The first {SHOWN} alerts. One normal row in a thousand scores 3, and one in a million 6."
        )
        sink = _FirstAlerts(display.sink())
        progress = streamrobust_connectors.run(monitor, path, sink, on_progress=display.progress)
    scored = pa.Table.from_batches(sink.batches)
    labels = pyarrow.csv.read_csv(path)[LABEL].to_numpy()[scored["row"].to_numpy()] == 1
    comparison = _compare(scored["score"].to_numpy(), labels)
    display.summary([f"Rows: {progress.rows:,}", *monitor.summary(), *comparison])


def _compare(scores: np.ndarray, labels: np.ndarray) -> list[str]:
    """Say what the default rate caught, and what higher ones would have."""
    anomalies = int(labels.sum())
    lines = [f"Labels: {anomalies:,} rows ({labels.mean():.1%}) are anomalies, by labels that it never saw"]
    for rate in RATES:
        found = labels[scores >= -math.log10(rate)]
        lines.append(
            f"With --rate {rate}: {len(found):,} alerts, of which {found.mean():.1%} are anomalies; "
            f"that is {found.sum() / anomalies:.1%} of them"
        )
    return lines
