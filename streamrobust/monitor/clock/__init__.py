"""The one rule for which times to trust: the keys vote, and a leap counts once clocks run on from it."""

from .stage import StreamClock

__all__ = ["StreamClock"]
