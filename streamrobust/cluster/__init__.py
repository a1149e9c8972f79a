"""Clustering that outliers cannot steer."""

from .k_means import RobustKMeans

__all__ = ["RobustKMeans"]
