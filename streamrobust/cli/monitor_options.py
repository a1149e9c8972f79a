"""The flags that say what a monitor judges, which `monitor` and `backtest` share."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from .learn import reading_model
from .options import FIELDS, TIMES, ModelOptions, TimeOptions, option, split_names
from .prometheus import PrometheusOptions

INCIDENTS = "Alerts and incidents"
KEY_FLAGS = {"for": "lasting"} | {
    flag: flag.replace("-", "_")
    for flag in ("sensitivity", "direction", "min-change", "baseline-after", "retire-after")
}


@dataclass(kw_only=True)
class MonitorOptions:
    model: Annotated[
        Path | None, option("MODEL", "Start from the models that --save wrote.", None, "--model")
    ] = None
    rate: Annotated[float, option("SHARE", "The share of normal rows that may be alerts.", INCIDENTS)] = 0.001
    min_change: Annotated[
        list[str] | None,
        option("[FIELD=]SIZE", "The smallest change worth an alert, such as 5 or 5%.", INCIDENTS),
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
    lasting: Annotated[
        str, option("LENGTH", "How long a fault lasts before it may be critical.", INCIDENTS, "--for")
    ] = "0s"
    retire_after: Annotated[
        str, option("LENGTH", "How long a key is silent before it is given up.", INCIDENTS)
    ] = "7d"
    planned: Annotated[
        Path | None, option("FILE", "Periods that neither page nor are learned.", INCIDENTS)
    ] = None
    key_setting: Annotated[
        list[str] | None,
        option("PATTERN:FLAG=VALUE", "A setting for some keys, such as 'web-*:for=5m'.", INCIDENTS),
    ] = None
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

        judging = "rate", "sensitivity", "baseline_after", "lasting", "retire_after", "planned"
        flags = {name: getattr(self, name) for name in (*judging, "every", "lateness", "model")}
        flags |= {name: split_names(getattr(self, name)) for name in ("categories", "pivot", "peers")}
        flags |= self.keys.arguments() | self.clock.arguments()
        flags["min_change"] = _for_fields(self.min_change, _size, 0.0, "--min-change", "size")
        flags["direction"] = _for_fields(self.direction, str, "both", "--direction", "way")
        flags["key_settings"] = _for_keys(self.key_setting or [])
        if self.model:
            with reading_model(self.model):
                flags["model"] = as_model(self.model)
        return flags


def _size(text: str) -> float | str:
    return f"{float(text[:-1]):g}%" if text.endswith("%") else float(text)


def _for_keys(given: list[str]) -> dict[str, dict[str, Any]] | None:
    """Read the settings of each pattern. Of two values for one flag, or for one field, the later wins."""
    readers: dict[str, Callable[[str], Any]] = {"sensitivity": float, "min-change": _size}
    patterns: dict[str, dict[str, Any]] = {}
    for text in given:
        if not (match := re.fullmatch(f"(.+?):({'|'.join(KEY_FLAGS)})=(?:(.+)=)?(.*)", text)):
            problem = f"{text!r} must be PATTERN:FLAG=VALUE, with one of the flags {', '.join(KEY_FLAGS)}"
            raise typer.BadParameter(problem, param_hint="--key-setting")
        pattern, flag, field, value = match.groups()
        own, name = patterns.setdefault(pattern, {}), KEY_FLAGS[flag]
        try:
            setting = readers.get(flag, str)(value)
        except ValueError:
            raise typer.BadParameter(f"{text!r} must end in a number", param_hint="--key-setting") from None
        if field:
            earlier = own.get(name, {})
            setting = (earlier if isinstance(earlier, dict) else {"": earlier}) | {field: setting}
        own[name] = setting
    return patterns or None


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
