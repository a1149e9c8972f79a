"""The flags that say what a monitor judges, which `monitor` and `backtest` share."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from .learn import reading_model
from .options import FIELDS, TIMES, ModelOptions, TimeOptions, option, split_names
from .prometheus import PrometheusOptions

INCIDENTS = "Alerts and incidents"


@dataclass(kw_only=True)
class MonitorOptions:
    model: Annotated[
        Path | None, option("MODEL", "Start from the models that --save wrote.", None, "--model")
    ] = None
    rate: Annotated[float, option("SHARE", "The share of normal rows that may be alerts.", INCIDENTS)] = 0.001
    min_change: Annotated[
        list[str] | None,
        option("[FIELD=]SIZE", "The smallest change worth an alert. Repeat for more fields.", INCIDENTS),
    ] = None
    sensitivity: Annotated[
        float, option("FACTOR", "At 2, a fault of half the size is critical.", INCIDENTS)
    ] = 1.0
    direction: Annotated[
        list[str] | None, option("[FIELD=]WAY", "Which way can be critical: up, down or both.", INCIDENTS)
    ] = None
    baseline_after: Annotated[
        str, option("LENGTH", "How long a new level lasts before it is the baseline.", INCIDENTS)
    ] = "12h"
    peers: Annotated[
        list[str] | None, option("A,B", "Compare the keys that agree on these columns.", INCIDENTS)
    ] = None
    clock: TimeOptions
    pivot: Annotated[
        list[str] | None,
        option("NAME,VALUE", "Join a long table's rows, with a field for each name.", FIELDS),
    ] = None
    every: Annotated[str | None, option("LENGTH", "Gather raw events into intervals, such as 1m.", TIMES)] = (
        None
    )
    lateness: Annotated[
        str | None,
        option("LENGTH", "How long an interval waits for late events.", TIMES, show_default="one interval"),
    ] = None
    categories: Annotated[
        list[str] | None, option("A,B", "Judge these texts or codes by how often each value comes.", FIELDS)
    ] = None
    keys: ModelOptions
    prometheus: PrometheusOptions

    def arguments(self) -> dict[str, Any]:
        """Return the flags as a monitor's parameters."""
        from streamrobust.monitor.model import as_model

        plain = "rate", "sensitivity", "baseline_after", "every", "lateness"
        flags = {name: getattr(self, name) for name in plain} | self.keys.arguments() | self.clock.arguments()
        flags |= {"categories": split_names(self.categories), "pivot": split_names(self.pivot), "model": None}
        flags["peers"] = split_names(self.peers)
        flags["min_change"] = _for_fields(self.min_change, float, 0.0, "--min-change", "size")
        flags["direction"] = _for_fields(self.direction, str, "both", "--direction", "way")
        if self.model:
            with reading_model(self.model):
                flags["model"] = as_model(self.model)
        return flags


def _for_fields(
    given: list[str] | None, read: Callable[[str], Any], default: Any, flag: str, what: str
) -> Any:
    """Read one value for all fields, or a dict by field."""
    try:
        values = {name: read(value) for name, _, value in (text.rpartition("=") for text in given or ())}
        if "" in values and len(values) > 1:
            raise ValueError
    except ValueError:
        raise typer.BadParameter(
            f"give one {what}, or FIELD={what.upper()} for each field", param_hint=flag
        ) from None
    return values.get("", values or default)
