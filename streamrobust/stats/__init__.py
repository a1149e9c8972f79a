"""Running statistics that outliers cannot move."""

from .means import HuberOfMeans, MedianOfMeans, MEstimator
from .multivariate import MultivariateMean
from .scale import Scale

__all__ = ["HuberOfMeans", "MEstimator", "MedianOfMeans", "MultivariateMean", "Scale"]
