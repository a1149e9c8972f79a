"""The flags that say what a monitor judges, which `monitor` and `backtest` share."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from .flags import Flags, flag
from .options import FIELDS, TIMES, ModelOptions, TimeOptions, names, reading_model

KEY_FLAGS = {"for": "lasting"} | {
    name: name.replace("-", "_")
    for name in ("sensitivity", "direction", "min-change", "baseline-after", "retire-after")
}


def _size(text: str) -> float | str:
    return f"{float(text[:-1]):g}%" if text.endswith("%") else float(text)


def _for_fields(read: Callable[[str], Any], what: str) -> Callable[[list[str]], Any]:
    """Return what reads one value for all fields, or a dict by field."""

    def read_all(given: list[str]) -> Any:
        with suppress(ValueError):
            values = {name: read(value) for name, _, value in (text.rpartition("=") for text in given)}
            if "" not in values or len(values) == 1:
                return values.get("", values or None)
        raise ValueError(f"give one {what}, or FIELD={what.upper()} for each field")

    return read_all


def _for_keys(given: list[str]) -> dict[str, dict[str, Any]] | None:
    """Read the settings of each pattern. Of two values for one flag, or for one field, the later wins."""
    readers: dict[str, Callable[[str], Any]] = {"sensitivity": float, "min-change": _size}
    patterns: dict[str, dict[str, Any]] = {}
    for text in given:
        if not (match := re.fullmatch(f"(.+?):({'|'.join(KEY_FLAGS)})=(?:(.+)=)?(.*)", text)):
            raise ValueError(f"{text!r} must be PATTERN:FLAG=VALUE, with a flag among {', '.join(KEY_FLAGS)}")
        pattern, spelt, field, value = match.groups()
        own, name = patterns.setdefault(pattern, {}), KEY_FLAGS[spelt]
        try:
            setting = readers.get(spelt, str)(value)
        except ValueError:
            raise ValueError(f"{text!r} must end in a number") from None
        if field:
            earlier = own.get(name, {})
            setting = (earlier if isinstance(earlier, dict) else {"": earlier}) | {field: setting}
        own[name] = setting
    return patterns or None


class MonitorOptions(Flags, panel="Alerts and incidents"):
    model: Path | None = flag("MODEL", "Start from the models that --save wrote.", panel=None)
    rate: float = flag("SHARE", "The share of normal rows that may be alerts.", 0.001)
    min_change: Any = flag(
        "[FIELD=]SIZE",
        "The smallest change worth an alert, such as 5 or 5%.",
        read=_for_fields(_size, "size"),
    )
    sensitivity: float = flag("FACTOR", "At 2, a fault of half the size is critical.", 1.0)
    direction: Any = flag(
        "[FIELD=]WAY", "Which way can be critical: up, down or both.", read=_for_fields(str, "way")
    )
    baseline_after: str = flag("LENGTH", "How long a new level lasts before it is the baseline.", "12h")
    lasting: str = flag("LENGTH", "How long a fault lasts before it may be critical.", "0s", name="--for")
    retire_after: str = flag("LENGTH", "How long a key is silent before it is given up.", "7d")
    planned: Path | None = flag("FILE", "Periods that neither page nor are learned.")
    key_settings: Any = flag(
        "PATTERN:FLAG=VALUE", "For some keys, as in 'web-*:for=5m'.", name="--key-setting", read=_for_keys
    )
    peers: list[str] | None = flag("A,B", "Compare the keys that agree on these columns.", read=names)
    clock: TimeOptions
    every: str | None = flag("LENGTH", "Gather raw events into intervals, such as 1m.", panel=TIMES)
    lateness: str | None = flag(
        "LENGTH", "How long an interval waits for late events.", panel=TIMES, show_default="one interval"
    )
    pivot: list[str] | None = flag(
        "NAME,VALUE", "Join a long table's rows, with a field for each name.", panel=FIELDS, read=names
    )
    categories: list[str] | None = flag(
        "A,B", "Judge these texts or codes by how often each value comes.", panel=FIELDS, read=names
    )
    keys: ModelOptions

    def arguments(self) -> dict[str, Any]:
        from streamrobust.monitor.model import as_model

        if not self.model:
            return super().arguments()
        with reading_model(self.model):
            return super().arguments() | {"model": as_model(self.model)}
