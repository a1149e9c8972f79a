"""What `explain_one` returns, and the smallest change that counts in it."""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ..core.values import check_range

MinChange = float | Mapping[Any, float] | None


@dataclass(frozen=True, slots=True)
class Contribution:
    """One field's part in an event's score.

    Attributes
    ----------
    field
        The field's name.
    value
        What the event held.
    expected
        What a normal event would have held, in the field's own unit.
    share
        The field's part of the event's departure from normal. An event's shares add up to 1, unless
        nothing departs at all.
    """

    field: Hashable
    value: float
    expected: float
    share: float


def ranked(
    names: Iterable[Hashable], values: Iterable[float], expected: Iterable[float], shares: Iterable[float]
) -> list[Contribution]:
    """Return the fields that have both a value and an expected value, largest share first."""
    items = map(Contribution, names, values, expected, shares)
    judged = (item for item in items if item.value == item.value and item.expected == item.expected)
    return sorted(judged, key=lambda item: -item.share)


def check_min_change(min_change: MinChange) -> MinChange:
    """Refuse a change that is not a number of 0 or more, and return the parameter as it can be saved."""
    if isinstance(min_change, Mapping):
        for name, change in min_change.items():
            check_range(f"min_change[{name!r}]", change, 0, math.inf)
        return dict(min_change)
    if min_change is not None:
        check_range("min_change", min_change, 0, math.inf)
    return min_change


def min_changes(min_change: MinChange, names: Iterable[Hashable]) -> list[float]:
    """Return the smallest change worth an alert for each name."""
    if isinstance(min_change, Mapping):
        return [min_change.get(name, 0.0) for name in names]
    return [min_change or 0.0 for _ in names]
