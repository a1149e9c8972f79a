"""Change detection."""

from .monk import MONK

__all__ = ["MONK"]
