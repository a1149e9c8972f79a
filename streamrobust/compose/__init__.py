"""A wrapper that makes another learner robust."""

from .reweighted import Reweighted

__all__ = ["Reweighted"]
