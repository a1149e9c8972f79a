"""Linear models that dirty data cannot ruin."""

from .mom import EventDepth, MOMClassifier, MOMRegressor
from .robust_classifier import RobustClassifier
from .robust_regressor import RobustRegressor

__all__ = ["EventDepth", "MOMClassifier", "MOMRegressor", "RobustClassifier", "RobustRegressor"]
