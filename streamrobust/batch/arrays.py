"""What the estimators on whole arrays share: seeds, robust scales, block counts and targets."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from streamrobust.compiler.jit import Floats, Matrix, kernel

from ..core.blocks import block_size_for
from ..core.parameters import Contamination, check_parameters, parameters
from ..core.random import seeded
from ..core.scales import median_and_scale
from ..core.selection import MEDIAN, Selection, weigh_rows
from ..core.values import check_contamination, check_count

RandomState = int | np.random.RandomState | None

_FARTHEST = 1e30  # deviations: a step's products of four such values are still finite
_NEAR = 2.0  # times the median squared distance: three quarters of a Gaussian cloud, or more

_median_and_scale = kernel(median_and_scale)
_weigh_rows = kernel(weigh_rows)


class Units(NamedTuple):
    """The median and robust deviation of each column."""

    centre: Floats
    scale: Floats

    @classmethod
    def of(cls, values: NDArray) -> "Units":
        columns = values.reshape(len(values), -1).T
        centre, scale = np.transpose([_median_and_scale(column.astype(float)) for column in columns])
        return cls(centre, np.where(scale > 0, scale, 1.0))

    def standardise(self, values: NDArray) -> NDArray[np.float64]:
        with np.errstate(over="ignore"):
            return np.clip((values - self.centre) / self.scale, -_FARTHEST, _FARTHEST)


def central_weights(table: Matrix, groups: NDArray) -> Floats:
    """Weigh rows for a first fit, when there is no loss to judge them by: less the farther out they lie.

    A leverage point pulls as its squared distance, so the weight falls as the fourth power.
    """
    weights = np.empty(len(table))
    for group in np.unique(groups):
        rows = table[groups == group]
        squares = np.square(Units.of(rows).standardise(rows)).sum(axis=1)
        near = max(_NEAR * np.median(squares), 1.0)
        weights[groups == group] = np.square(near / np.maximum(squares, near))
    return weights


def count_blocks(n_blocks: int | None, contamination: float, rows: int) -> int:
    """Return the number of blocks asked for, or else the one that resists that share of outliers."""
    check_contamination(contamination)
    if n_blocks is None:
        return min(rows, max(3, math.ceil(rows / block_size_for(contamination))))
    check_count("n_blocks", n_blocks, 1, rows)
    return n_blocks


def new_selection(groups: NDArray, n_blocks: int, random_state: RandomState, **settings: Any) -> Selection:
    """Return a `Selection` over rows that belong to these groups."""
    random = seeded(check_random_state(random_state).randint(2**31))
    sizes = {"rows": len(groups), "classes": int(groups.max()) + 1}
    return Selection(random=random, groups=groups.astype(np.int64), n_blocks=n_blocks, **sizes, **settings)


def select_rows(selection: Selection, losses: ArrayLike) -> float:
    """Return the robust risk of these losses, and leave the rows' weights in the selection."""
    selection.losses[:] = losses
    return _weigh_rows(selection, len(selection.losses))


@parameters
class Blocked(BaseEstimator):
    """An estimator that cuts the rows into random blocks."""

    contamination: Contamination = 0.05
    n_blocks: int | None = None
    random_state: RandomState = None

    def _count_blocks(self, rows: int) -> int:
        return count_blocks(self.n_blocks, self.contamination, rows)

    def _median_selection(self, targets: Floats, random_state: RandomState) -> Selection:
        """Return a `Selection` of the median block, for rows with these targets."""
        n_blocks = self._count_blocks(len(targets))
        return new_selection(self._groups(targets), n_blocks, random_state, aggregator=MEDIAN)

    def _groups(self, targets: Floats) -> Floats:
        """Return the group within which each row's loss is judged."""
        return targets if getattr(self, "per_class", False) else np.zeros_like(targets)


def read_task(estimator: Any, X: ArrayLike, y: ArrayLike) -> tuple[Matrix, Floats]:
    """Check the parameters, and the arguments of `fit`.

    A classifier gets its `classes_`, and their indices as targets.
    """
    check_parameters(estimator)
    classifies = is_classifier(estimator)
    rows, targets = validate_data(estimator, X, y, dtype=float, y_numeric=not classifies)
    if classifies:
        check_classification_targets(targets)
        estimator.classes_, targets = np.unique(targets, return_inverse=True)
        if len(estimator.classes_) < 2:
            raise ValueError("y holds only one class, and a classifier needs two")
    return rows, targets.astype(float)


def read_rows(estimator: Any, X: ArrayLike) -> Matrix:
    """Check the argument of a fitted estimator's method."""
    check_is_fitted(estimator)
    return validate_data(estimator, X, dtype=float, reset=False)
