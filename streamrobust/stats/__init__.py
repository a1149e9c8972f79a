"""Running statistics that outliers cannot move."""

from .means import HuberOfMeans, MedianOfMeans, MEstimator
from .scale import Scale

__all__ = ["HuberOfMeans", "MEstimator", "MedianOfMeans", "Scale"]
