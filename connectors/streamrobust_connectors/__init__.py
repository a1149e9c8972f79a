"""Sources and sinks that drive a processor of Arrow batches."""

from .dialect import Reading
from .driver import run, transform
from .job import Progress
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
