"""Sources and sinks that drive a processor of Arrow batches."""

from .dialect import Reading
from .driver import Progress, run, transform
from .protocol import Batch, Processor, Reject, Result, Snapshot, StreamError

__all__ = [
    "Batch",
    "Processor",
    "Progress",
    "Reading",
    "Reject",
    "Result",
    "Snapshot",
    "StreamError",
    "run",
    "transform",
]
