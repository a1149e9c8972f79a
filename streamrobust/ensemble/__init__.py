"""Boosted trees that learn one event at a time."""

from .boosted_classifier import BoostedClassifier
from .boosted_regressor import BoostedRegressor

__all__ = ["BoostedClassifier", "BoostedRegressor"]
