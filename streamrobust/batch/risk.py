"""Robust empirical risk minimisation: descent on Huber's estimate of the blocks' mean losses (§6.7)."""

from typing import Annotated, Literal

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array, check_random_state

from streamrobust.compiler.jit import Floats, Matrix

from ..core.descent import Descent
from ..core.parameters import NotNegative, Positive, Range, Steps, parameters
from ..core.selection import SHARP_HUBER, SMOOTH_HUBER, Selection
from ..core.values import check_choice, check_count, check_range
from .arrays import RandomState, count_blocks, new_selection, select_rows
from .linear import (
    LinearClassifier,
    LinearModel,
    LinearRegressor,
    descend,
    find_start,
    risk_on_same_blocks,
    start_from,
)

Rho = Literal["huber", "smooth-huber"]

_RHOS = {"huber": SHARP_HUBER, "smooth-huber": SMOOTH_HUBER}


def _selection(
    groups: Floats, n_blocks: int, delta: float | None, rho: Rho, permutations: int, seed: RandomState
) -> Selection:
    check_choice("rho", rho, _RHOS)
    check_count("n_permutations", permutations, 0, 10**9)
    if delta is not None:
        check_range("delta", delta, 0, np.inf, ends="()")
    settings = {"aggregator": _RHOS[rho], "delta": delta or 0.0, "permutations": permutations}
    return new_selection(groups, n_blocks, seed, **settings)


def robust_risk(
    losses: ArrayLike,
    *,
    contamination: float = 0.05,
    n_blocks: int | None = None,
    delta: float | None = None,
    rho: Rho = "huber",
    n_permutations: int = 200,
    random_state: RandomState = None,
) -> float:
    """Return the permutation-invariant risk: Huber's estimate over all blocks of one size (Algorithm 2).

    It is approached by one step for each of `n_permutations` random partitions. With 0 it is the estimate
    on a single partition. The other parameters are those of `RobustRiskRegressor`.

    Examples
    --------
    >>> round(robust_risk([1.0, 2.0, 3.0] * 100 + [1e9], random_state=0), 1)
    2.0
    """
    values = check_array(losses, ensure_2d=False, input_name="losses")
    if values.ndim != 1:
        raise ValueError(f"losses must have one dimension, but has the shape {values.shape}")
    blocks = count_blocks(n_blocks, contamination, len(values))
    selection = _selection(np.zeros(len(values)), blocks, delta, rho, n_permutations, random_state)
    return select_rows(selection, values)


@parameters
class _HuberDescent(LinearModel):
    delta: Positive | None = None
    burn_in: Steps | None = None
    rho: Rho = "huber"
    partition: Literal["fresh", "fixed"] = "fresh"
    n_permutations: int = 2
    two_step: bool = False
    max_excess: Annotated[float, Range(0, np.inf)] | None = None
    max_iter: Steps = 200

    def _minimise(self, inputs: Matrix, targets: Floats, loss_unit: float) -> tuple[Matrix, Floats]:
        rng = check_random_state(self.random_state)
        if not self.two_step:
            descent = self._prepare(inputs, targets, loss_unit, rng)
            find_start(descent)
            self._run(descent)
            return descent.average, descent.visits

        if len(inputs) < 2:
            raise ValueError("two_step cuts the rows in halves, and cannot with 1 sample")
        order, visits = rng.permutation(len(inputs)), np.empty(len(inputs))
        order = order[np.argsort(self._groups(targets)[order], kind="stable")]  # halves each class
        halves = order[::2], order[1::2]
        first, second = (self._prepare(inputs[half], targets[half], loss_unit, rng) for half in halves)
        find_start(first)
        self._run(first)
        start_from(second, first.average)
        second.baseline[:] = second.selection.losses
        second.selection.delta = second.selection.tolerated = 0.0  # changes are far smaller than losses
        self._run(second)
        visits[halves[0]], visits[halves[1]] = first.visits, second.visits
        allowed = first.selection.windows.max() if self.max_excess is None else self.max_excess / loss_unit
        return _within_excess(first, second.average, allowed), visits

    def _prepare(self, inputs: Matrix, targets: Floats, loss_unit: float, rng: RandomState) -> Descent:
        n_blocks = self._count_blocks(len(inputs))
        permutations = self.n_permutations if self.partition == "fresh" else 0
        selection = _selection(self._groups(targets), n_blocks, self.delta, self.rho, permutations, rng)
        selection.delta /= loss_unit
        return self._descent(inputs, targets, selection)

    def _run(self, descent: Descent) -> None:
        descend(descent, self.max_iter, self.step, self.partition == "fixed", self.burn_in or self.max_iter)


def _within_excess(first: Descent, candidate: Matrix, allowed: float) -> Matrix:
    """Halve the move to the candidate, until the first half's risk rises no more than is allowed."""
    move, limit = candidate - first.average, risk_on_same_blocks(first, first.average) + allowed
    while risk_on_same_blocks(first, first.average + move) > limit:
        move /= 2
    return first.average + move


class RobustRiskRegressor(_HuberDescent, LinearRegressor):
    """Least squares with the mean loss replaced by Huber's estimate of the blocks' mean losses.

    Each step follows the blocks, of n rows each, whose mean loss is within Δ/√n of that estimate.

    Parameters
    ----------
    contamination, n_blocks, ridge, step, max_iter, random_state
        As in `MOMRegressor`.
    delta
        Δ, in the units of the loss. By default it follows the MAD of the blocks' means (§6.7.4).
    burn_in
        Steps after which Δ stops following the MAD. By default it never does.
    rho
        Huber's function, or the smoothed one of §6.2.1, which fades a block out between Δ/√n and twice that.
    partition
        `"fresh"` draws new blocks at each step (Algorithm 3). `"fixed"` keeps the first (Algorithm 1).
    n_permutations
        Further partitions from which Algorithm 2 refines the risk, at each step of Algorithm 3.
    two_step
        Fit one half of the rows, then minimise on the other half the robust mean of the *change* in each
        row's loss (§6.2.3). `n_blocks` is then the number in each half.
    max_excess
        δ′: how far the second step may raise the first half's risk. By default Δ/√n.

    Attributes
    ----------
    coef_, intercept_
        In the units of the data.
    depth_
        For each training row, the share of steps that it had a part in.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(300, 1))
    >>> y = 3 * X[:, 0] + rng.normal(0, 0.1, 300)
    >>> X[:60], y[:60] = 40, -500
    >>> RobustRiskRegressor(contamination=0.25, random_state=0).fit(X, y).coef_.round(1)
    array([3.])

    References
    ----------
    [^1]: Mathieu (2021), M-estimation and Median of Means applied to statistical learning, §6.7.
    """


@parameters
class RobustRiskClassifier(_HuberDescent, LinearClassifier):
    """A linear classifier of two or more classes that minimises the risk of `RobustRiskRegressor`.

    `loss` and `per_class` are those of `MOMClassifier`, and the other parameters the regressor's.
    The default Δ never gets so small that a logistic or hinge loss of 4 makes its block an outlier.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(400, 2))
    >>> y = X[:, 0] > 0
    >>> X[:8], y[:8] = (90, 0), False
    >>> RobustRiskClassifier(random_state=0).fit(X, y).predict([[-1, 0], [1, 0]])
    array([False,  True])

    References
    ----------
    [^1]: Mathieu (2021), M-estimation and Median of Means applied to statistical learning, §6.7.
    """

    ridge: NotNegative = 1e-4
