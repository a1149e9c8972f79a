"""Linear models that dirty data cannot ruin."""

from .robust_regressor import RobustRegressor

__all__ = ["RobustRegressor"]
