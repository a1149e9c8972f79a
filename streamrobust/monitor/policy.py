"""What the person on call may set, for all keys or for those that match a pattern."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from streamrobust.compiler.jit import Floats, Matrix
from streamrobust.compiler.state import State, scratch
from streamrobust.core.values import check_choice, check_range
from streamrobust.pipeline.durations import parse_duration
from streamrobust.pipeline.read.cells import fold

from .windows.fields import high_of

SIGNS = {"up": 1.0, "down": -1.0, "both": 0.0}
ALL_FIELDS = ""
FOR_FIELDS = "direction", "min_change"
FOR_KEYS = "sensitivity", "lasting", "baseline_after", "retire_after", *FOR_FIELDS


@dataclass(frozen=True)
class KeyPolicy:
    """Lengths are in seconds. The dicts are by a field's folded name, with `ALL_FIELDS` for any other."""

    sensitivity: float
    lasting: float
    baseline_after: float
    retire_after: float
    signs: dict[str, float]
    min_change: dict[str, float]  # In the field's own unit,
    min_share: dict[str, float]  # and as a share of the expected value.

    @classmethod
    def of(cls, given: Mapping[str, Any], *, gathered: bool) -> "KeyPolicy":
        check_range("sensitivity", given["sensitivity"], 0.01, 100)
        directions, changes = (_by_field(given[name], gathered=gathered) for name in FOR_FIELDS)
        for way in directions.values():
            check_choice("direction", way, SIGNS)
        sizes = {name: _smallest_change(change) for name, change in changes.items()}
        return cls(
            given["sensitivity"],
            parse_duration("--for", given["lasting"], least=0) / 1e6,
            parse_duration("baseline_after", given["baseline_after"]) / 1e6,
            parse_duration("retire_after", given["retire_after"]) / 1e6,
            {name: SIGNS[way] for name, way in directions.items()},
            {name: units for name, (units, _) in sizes.items()},
            {name: share for name, (_, share) in sizes.items()},
        )


class PolicyTable(State):
    """The policies, for kernels."""

    sensitivity: Floats = scratch("policies")
    lasting: Floats = scratch("policies")
    baseline_after: Floats = scratch("policies")
    retire_after: Floats = scratch("policies")
    signs: Matrix = scratch("policies", "fields")
    min_change: Matrix = scratch("policies", "fields")
    min_share: Matrix = scratch("policies", "fields")


class Policies:
    """The default policy, and then one for each pattern. A key has that of the first pattern that it matches.

    A pattern is for the whole key or for the value of one of its columns, which `labels` gives.
    """

    def __init__(
        self, settings: Mapping[str, Any], labels: Callable[[str], dict[str, str]], *, gathered: bool
    ) -> None:
        tables, self._labels = dict(settings["key_settings"] or {}), labels
        for pattern, own in tables.items():
            for name in set(own) - set(FOR_KEYS):
                raise ValueError(f"{name} cannot be set for the keys {pattern!r}, only {', '.join(FOR_KEYS)}")
        given = [{name: settings[name] for name in FOR_KEYS}]
        given += [_overridden(given[0], own) for own in tables.values()]
        self.all = [KeyPolicy.of(one, gathered=gathered) for one in given]
        named = (
            name for one in given for kind in FOR_FIELDS if isinstance(one[kind], dict) for name in one[kind]
        )
        self.named_fields = list(dict.fromkeys(filter(None, named)))
        self._patterns = list(tables)

    def index_of(self, key: str) -> int:
        texts = (key, *self._labels(key).values()) if self._patterns else ()
        matches = (any(fnmatchcase(text, pattern) for text in texts) for pattern in self._patterns)
        return next((number for number, is_match in enumerate(matches, 1) if is_match), 0)

    def unused(self, indices: Iterable[int]) -> list[str]:
        """Return the patterns whose policies are not among these."""
        used = set(indices)
        return [pattern for number, pattern in enumerate(self._patterns, 1) if number not in used]

    def table(self, fields: tuple[str, ...]) -> PolicyTable:
        names = "sensitivity", "lasting", "baseline_after", "retire_after"
        columns = {name: np.array([getattr(it, name) for it in self.all], float) for name in names}
        for name in ("signs", "min_change", "min_share"):
            columns[name] = np.array([for_each(getattr(it, name), fields) for it in self.all], float)
        return PolicyTable(**columns)


def for_each(by_field: Mapping[str, float], fields: Iterable[str]) -> list[float]:
    return [by_field.get(fold(name), by_field.get(ALL_FIELDS, 0.0)) for name in fields]


def _overridden(default: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Return a pattern's settings. One for some fields leaves the other fields as they are for all keys."""
    merged = {
        name: _as_dict(default[name]) | own[name] for name in FOR_FIELDS if isinstance(own.get(name), dict)
    }
    return {**default, **own, **merged}


def _as_dict(setting: Any) -> dict[str, Any]:
    return setting if isinstance(setting, dict) else {ALL_FIELDS: setting}


def _by_field(setting: Any, *, gathered: bool) -> dict[str, Any]:
    """With `--every`, a column's setting covers its high quantile too, unless that has its own."""
    given = _as_dict(setting)
    highs = {high_of(name): value for name, value in given.items() if name and gathered}
    return {fold(name): value for name, value in (highs | given).items()}


def _smallest_change(given: Any) -> tuple[float, float]:
    """Read 5 or "5%" as a size and a share."""
    text = str(given or 0).strip()
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise ValueError(f"min_change must be a size such as 5, or a share such as 5%, not {given!r}")
    return (0.0, number / 100) if text.endswith("%") else (number, 0.0)
