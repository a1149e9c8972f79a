"""Anomalies in values that follow a trend and the clock."""

from .detector import SeriesDetector
from .judging import KINDS

__all__ = ["KINDS", "SeriesDetector"]
