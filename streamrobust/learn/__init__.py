"""`learn` and `predict`: an estimator for each key. Users import these from `streamrobust.monitor`."""

from .learner import Learner
from .model import KeyedModel
from .predictor import Predictor

__all__ = ["KeyedModel", "Learner", "Predictor"]
