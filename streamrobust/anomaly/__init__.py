"""Anomaly detectors. A score is −log10 of the chance that a normal event is as extreme."""

from .explanation import Contribution

__all__ = [
    "Contribution",
]
