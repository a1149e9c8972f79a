"""What `explain_one` returns."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass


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
