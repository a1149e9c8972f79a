"""The monitor: Arrow batches in, alerts or incidents out. It exports `learn`'s processors too."""

import importlib
from typing import TYPE_CHECKING, Any

from streamrobust.saving.migrations.pickles import alias_moved_modules

if TYPE_CHECKING:
    from streamrobust.learn import KeyedModel, Learner, Predictor

    from .incidents.record import Incident
    from .model import MonitorModel
    from .monitor import Monitor
    from .scored import Scored

__all__ = ["Incident", "KeyedModel", "Learner", "Monitor", "MonitorModel", "Predictor", "Scored"]
_MODULES = {
    "Incident": ".incidents.record",
    "Monitor": ".monitor",
    "MonitorModel": ".model",
    "Scored": ".scored",
}

alias_moved_modules(__name__)


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    """Import on first use: the learners' metrics would add a second to the start of a monitor."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES.get(name, "streamrobust.learn"), __name__), name)
