"""Processors with one model for each key: Arrow batches in, Arrow batches out."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .keyed_model import KeyedModel
    from .learner import Learner
    from .monitor import Monitor
    from .monitor_model import MonitorModel
    from .predictor import Predictor
    from .scored import Scored

__all__ = ["KeyedModel", "Learner", "Monitor", "MonitorModel", "Predictor", "Scored"]
_MODULES = {"KeyedModel": "keyed_model", "MonitorModel": "monitor_model"}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    """Import on first use: the learners' metrics would add a second to the start of a monitor."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULES.get(name, name.lower())}", __name__), name)
