"""Anomalies in values that follow a trend and the clock."""

from .detector import SeriesDetector

__all__ = ["SeriesDetector"]
