"""Anomaly detectors. A score is −log10 of the chance that a normal event is as extreme."""

from .alarm import AlarmFilter
from .explanation import Contribution
from .residual import ResidualDetector
from .robust import RobustDetector
from .series import SeriesDetector

__all__ = [
    "AlarmFilter",
    "Contribution",
    "ResidualDetector",
    "RobustDetector",
    "SeriesDetector",
]
