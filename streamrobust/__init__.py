"""Regression, classification and anomaly detection on dirty streams, one event at a time."""

import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .saving.envelope import FormatError, dumps, load, loads, save

__version__ = "0.3.1"
__all__ = ["FormatError", "dumps", "load", "loads", "save"]


def _unpickle(name: str, *saved: Any) -> Any:
    """Pickles name this function, and a class as users import it, so that our files are free to move."""
    return importlib.import_module(".saving.estimators", __name__).public_class(name)._rebuild(*saved)


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line starts without the compiler."""
    if name in __all__:
        return getattr(importlib.import_module(".saving.envelope", __name__), name)
    if name.isidentifier() and importlib.util.find_spec(f"{__name__}.{name}") and name[0] != "_":
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
