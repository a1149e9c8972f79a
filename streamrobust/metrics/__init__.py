"""Losses averaged so that a few wrong targets do not decide the result."""

from .losses import RobustLogLoss, RobustMAE, RobustMSE

__all__ = ["RobustLogLoss", "RobustMAE", "RobustMSE"]
