"""Transformers that outliers cannot move."""

from .scaler import RobustScaler

__all__ = ["RobustScaler"]
