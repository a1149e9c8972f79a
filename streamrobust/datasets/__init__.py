"""Seeded streams whose truth is known, and a wrapper that corrupts any river dataset."""

from .corrupted import Corrupted
from .linear import Classification, Regression
from .scenes import Clusters, Sensors, Text

__all__ = ["Classification", "Clusters", "Corrupted", "Regression", "Sensors", "Text"]
