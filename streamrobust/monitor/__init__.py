"""Processors with one model for each key: Arrow batches in, Arrow batches out."""

from .monitor import Monitor
from .scored import Scored

__all__ = ["Monitor", "Scored"]
