"""Where pickles of the first release look for `Outcome`."""

from .running import Outcome

__all__ = ["Outcome"]
