"""Sources and sinks that drive a processor of Arrow batches."""

from .protocol import Batch, Processor, Reject, Result, Snapshot, StreamError

__all__ = ["Batch", "Processor", "Reject", "Result", "Snapshot", "StreamError"]
