"""Pickles of 0.1.0 and 0.2.0 name the file that defined a class. Later ones name its public package."""

import sys

_MOVED = {"streamrobust.monitor": ("keyed_model", "monitor_model")}


def alias_moved_modules(package: str) -> None:
    """Let a package, which exports their classes, stand in for its modules that have moved."""
    for module in _MOVED[package]:
        sys.modules[f"{package}.{module}"] = sys.modules[package]
