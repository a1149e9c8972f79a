"""Processors with one model for each key: Arrow batches in, Arrow batches out."""

from .keyed_model import KeyedModel
from .learner import Learner
from .monitor import Monitor
from .monitor_model import MonitorModel
from .predictor import Predictor
from .scored import Scored

__all__ = ["KeyedModel", "Learner", "Monitor", "MonitorModel", "Predictor", "Scored"]
