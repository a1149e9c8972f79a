"""A window of the latest losses, and their robust mean, taken within each class.

Most blocks hold no example of a rare class, so blocks that mixed the classes would ignore it.
"""

import math
from collections.abc import Hashable, Mapping
from typing import Any

from streamrobust.compiler.jit import Floats, Ints, Matrix, compiled, inline
from streamrobust.compiler.state import State, array, scratch
from streamrobust.saving.versions import renamed

from .algebra import LARGEST
from .blocks import EARLY_BLOCKS, huber_of_means, median_of_means
from .groups import members_of, sort_by_group
from .reservoir import Reservoir, admit, block_means, held, place_of, ring
from .values import as_number, check_count

MOST_CLASSES = 1000  # the classes that appear after these are judged as one
LONGEST_WINDOW = 10_000_000
LEAST_PROBABILITY = 1e-15  # as in river's log loss
LARGEST_LOSS = 1e300  # leaves room to add and subtract losses


class Losses(State):
    """A ring with a row of losses for each candidate, and the class of each event."""

    _migrations = (renamed({"seen": "reservoir.seen"}),)

    reservoir: Reservoir
    values: Matrix = array("candidates", "window")
    groups: Ints = array("window", below="classes")
    ends: Ints = scratch("classes")
    means: Floats = scratch("window")
    work: Floats = scratch("window")

    def __init__(self, *, window: int, candidates: int = 1, by_class: bool) -> None:
        check_count("window", window, 1, LONGEST_WINDOW)
        classes = 1 + MOST_CLASSES * by_class
        super().__init__(reservoir=ring(window), window=window, candidates=candidates, classes=classes)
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


def probability_of(label: Hashable, predicted: Any) -> float:
    """Return what a prediction, of each label's probability or that of True, gave to the label."""
    if isinstance(predicted, Mapping):
        return as_number(predicted.get(label, 0.0), "y_pred")
    if label not in (False, True):
        raise ValueError(f"y_pred must give each label's probability, since {label!r} is not True or False")
    positive = as_number(predicted, "y_pred")
    return positive if label else 1.0 - positive


@inline
def log_loss(probability: float) -> float:
    return 0.0 - math.log(min(probability, 1.0) if probability > LEAST_PROBABILITY else LEAST_PROBABILITY)


@inline
def absolute_error(true: float, predicted: float) -> float:
    """A missing prediction is as wrong as can be."""
    return min(abs(true - predicted), LARGEST) if math.isfinite(predicted) else LARGEST


def error_on(model: Any, x: Any, y: float) -> float:
    """Return a river regressor's absolute error on an event."""
    return absolute_error(y, as_number(model.predict_one(x), "the prediction"))


def probability_on(model: Any, x: Any, y: Hashable) -> float:
    """Return the probability that a river classifier gives to an event's label. NaN counts as 0."""
    try:
        probability = probability_of(y, model.predict_proba_one(x))
    except NotImplementedError:
        raise TypeError(f"{model} gives no probabilities, so it has no loss to be judged by") from None
    return min(probability, 1.0) if probability > 0.0 else 0.0


@inline
def relative_loss(error: float, unit: float) -> float:
    """Square an error in a unit above 0. Squared in its own unit, it might overflow or vanish."""
    ratio = error / unit
    return min(ratio * ratio, LARGEST_LOSS)


@inline
def next_place(losses: Losses, group: int) -> int:
    """Count an event of that class, and return the place for its losses."""
    place = admit(losses.reservoir)
    losses.groups[place] = group
    return place


@compiled
def robust_mean(losses: Losses, values: Floats, block_size: int, huber: bool) -> float:
    """Average one value for each place: by MOM or HOME within each class, then by the classes' shares."""
    count, order, result = held(losses.reservoir), losses.reservoir.order, 0.0
    sort_by_group(order, losses.ends, losses.groups[:count], place_of(losses.reservoir, count - 1))
    for group in range(len(losses.ends)):
        members = members_of(order, losses.ends, group)
        if len(members):
            means = losses.means[: max(len(members) // block_size, min(len(members), EARLY_BLOCKS))]
            block_means(means, values, members)
            mean = huber_of_means(means, losses.work) if huber else median_of_means(means, losses.work)
            result += mean * (len(members) / count)
    return result
