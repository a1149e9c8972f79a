"""A window of the latest losses, and their robust mean, taken within each class.

Most blocks hold no example of a rare class, so blocks that mixed the classes would ignore it.
"""

from collections.abc import Hashable
from typing import Any

from .blocks import EARLY_BLOCKS, huber_of_means, median_of_means
from .jit import Floats, Ints, Matrix, compiled, inline
from .reservoir import block_means
from .state import State, array, scratch
from .values import check_count

MOST_CLASSES = 1000  # the classes that appear after these are judged as one
LONGEST_WINDOW = 10_000_000


class Losses(State):
    """A ring with a row of losses for each candidate, and the class of each event."""

    seen: int
    values: Matrix = array("candidates", "window")
    groups: Ints = array("window", below="classes")
    ends: Ints = scratch("classes")
    order: Ints = scratch("window")
    means: Floats = scratch("window")
    work: Floats = scratch("window")

    def __init__(self, *, window: int, candidates: int = 1, by_class: bool) -> None:
        check_count("window", window, 1, LONGEST_WINDOW)
        super().__init__(window=window, candidates=candidates, classes=1 + MOST_CLASSES * by_class)
        self._group_of: dict[Hashable, int] = {}

    def group(self, label: Hashable) -> int:
        """Return the number of a class, giving one to a class that is new."""
        known = self._group_of
        if label not in known and len(known) < len(self.ends) - 1:
            known[label] = len(known)
        return known.get(label, len(known))

    def _export(self) -> dict[str, Any]:
        return super()._export() | {"labels": list(self._group_of)}

    def _restore(self, values: dict[str, Any]) -> None:
        self._group_of = {label: group for group, label in enumerate(values["labels"])}
        if not len(values["labels"]) == len(self._group_of) < len(self.ends):
            raise ValueError("the classes do not match their arrays")
        super()._restore(values)


def is_missing(label: Any) -> bool:
    """Say whether a label is `None`, NaN, ±inf or a null of pandas."""
    if label is None or type(label).__name__ in ("NAType", "NaTType"):
        return True
    return bool(label != label or label in (float("inf"), float("-inf")))


@inline
def recorded(losses: Losses) -> int:
    """Return how many places are taken: they are the first ones."""
    return min(losses.seen, len(losses.groups))


@inline
def next_place(losses: Losses, group: int) -> int:
    """Count an event of that class, and return the place for its losses."""
    place = losses.seen % len(losses.groups)
    losses.groups[place] = group
    losses.seen += 1
    return place


@compiled
def _sort_by_class(losses: Losses) -> None:
    """List the places in `order`, by class and then by age, and where each class stops in `ends`."""
    count, ends, groups = recorded(losses), losses.ends, losses.groups
    for group in range(len(ends)):
        ends[group] = 0
    for place in range(count):
        ends[groups[place]] += 1
    start = 0
    for group in range(len(ends)):
        ends[group], start = start, start + ends[group]
    for event in range(losses.seen - count, losses.seen):
        place = event % len(groups)
        losses.order[ends[groups[place]]] = place
        ends[groups[place]] += 1


@compiled
def robust_mean(losses: Losses, values: Floats, block_size: int, huber: bool) -> float:
    """Average one value for each place: by MOM or HOME within each class, then by the classes' shares."""
    _sort_by_class(losses)
    result, start = 0.0, 0
    for group in range(len(losses.ends)):
        members = losses.order[start : losses.ends[group]]
        start += len(members)
        if len(members):
            means = losses.means[: max(len(members) // block_size, min(len(members), EARLY_BLOCKS))]
            block_means(means, values, members)
            mean = huber_of_means(means, losses.work) if huber else median_of_means(means, losses.work)
            result += mean * (len(members) / recorded(losses))
    return result
