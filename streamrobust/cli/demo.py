"""`streamrobust demo`."""

from typing import Any

import pyarrow as pa

import streamrobust_connectors
from streamrobust_connectors.ports import Sink

from .dashboard import DEMO_PORT, serve_demo
from .flags import flag
from .terminal import Display, say, summarise

# river's description names these four. Their first and last rows, an hour apart, are read off its plot.
FAULTS = {
    "First loss of flow": (93, 110),
    "Second loss of flow": (211, 224),
    "Pumping into the main": (329, 329),
    "Third loss of flow": (872, 887),
}


class _Kept(Sink):
    """A sink that keeps every record, and passes on those of closed incidents."""

    def __init__(self, shown: Sink) -> None:
        self.records: list[dict[str, Any]] = []
        self._shown = shown

    def write(self, rows: pa.RecordBatch) -> None:
        self.records += rows.to_pylist()
        closed = rows.filter(rows["status"].to_numpy(zero_copy_only=False) == "closed")
        self._shown.write(closed.select(["start", "end", "severity", "kind", "fields"]))


def demo(
    serve: bool = flag(None, "Replay simulated pumps on a dashboard instead.", False),
    port: int = flag("N", "The port of that dashboard.", DEMO_PORT, min=0, max=65535),
) -> None:
    """Monitor a water pipeline's telemetry, which ships with river, and compare with its known faults."""
    if serve:
        serve_demo(port)
        return
    from river.datasets import WaterFlow

    from streamrobust.monitor import Monitor

    path = WaterFlow().path
    with Display() as display:
        say("Two months of a water pipeline's hourly flow, with no training and no labels.")
        say(f"streamrobust monitor {path} --time Time --emit incidents", style="dim")
        sink, monitor = _Kept(display.sink()), Monitor(time="Time", emit="incidents")
        streamrobust_connectors.run(monitor, path, sink, on_progress=display.progress)
    say("The faults that the data's description names, which the monitor never saw:")
    summarise(_compare(sink.records))


def _compare(records: list[dict[str, Any]]) -> list[str]:
    """Say how each known fault was reported, and count the pages that fall in none."""
    from streamrobust.monitor.known_faults import AFTER

    critical = [record for record in records if record["severity"] == "critical"]
    pages, lines = list({it["group"]: it for it in reversed(critical)}.values())[::-1], []
    for name, (first, last) in FAULTS.items():
        within = range(first, last + AFTER + 1)
        if own := [page for page in pages if page["row"] in within]:
            lines.append(f"{name}: critical in its hour {own[0]['row'] - first + 1} of {last - first + 1}")
        else:
            lines.append(f"{name}: {'a warning' if any(it['row'] in within for it in records) else 'missed'}")
        pages = [page for page in pages if page not in own]
    return [*lines, f"Pages outside those: {len(pages)}"]
