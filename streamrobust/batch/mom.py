"""MOM gradient descent: each step follows the median block of a fresh partition (§5.4.1)."""

from streamrobust.compiler.jit import Floats, Matrix

from ..core.parameters import parameters
from .linear import LinearClassifier, LinearModel, LinearRegressor, descend, find_start


class _MedianDescent(LinearModel):
    def _minimise(self, inputs: Matrix, targets: Floats, loss_unit: float) -> tuple[Matrix, Floats]:
        descent = self._descent(inputs, targets, self._median_selection(targets, self.random_state))
        find_start(descent)
        descend(descent, self.max_iter, self.step, False, self.max_iter)
        return descent.average, descent.visits


class MOMRegressor(_MedianDescent, LinearRegressor):
    """Least squares by MOM gradient descent, on raw units.

    A step reads every row and learns from one block. `RobustRiskRegressor` learns from most blocks, and
    so gets closer in fewer steps.

    Parameters
    ----------
    contamination
        The largest share of outliers to resist. It sets the size of the blocks.
    n_blocks
        The thesis's K, in place of `contamination`: more than twice the number of outliers.
    ridge
        Adds `ridge · ‖w‖²` to the risk, with the features and the target in robust deviations.
    step
        The first step, as a share of the one that would fit the block best. Below 2.
    max_iter
        Steps taken. The model is the mean of the second half of the iterates.
    random_state
        Seed of the partitions.

    Attributes
    ----------
    coef_, intercept_
        In the units of the data.
    depth_
        For each training row, the share of steps in which it was in the median block (§5.5.3). The rows
        that disturb the task have the lowest.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(300, 1))
    >>> y = 3 * X[:, 0] + rng.normal(0, 0.1, 300)
    >>> X[:5], y[:5] = 40, -500
    >>> model = MOMRegressor(random_state=0).fit(X, y)
    >>> model.coef_.round(1), model.depth_[:5]
    (array([3.]), array([0., 0., 0., 0., 0.]))

    References
    ----------
    [^1]: Mathieu (2021), M-estimation and Median of Means applied to statistical learning, §5.4.1.
    """


@parameters
class MOMClassifier(_MedianDescent, LinearClassifier):
    """A linear classifier of two or more classes by MOM gradient descent, on raw units.

    Parameters
    ----------
    loss
        Only `"logistic"` gives probabilities.
    per_class
        Cut each class into its own blocks, and follow the median block of each; `contamination` is then a
        share of each class. The thesis mixes the classes, which discards a rare one as outliers.
    contamination, n_blocks, ridge, step, max_iter, random_state
        As in `MOMRegressor`.

    Attributes
    ----------
    classes_, coef_, intercept_
        As in scikit-learn's linear classifiers.
    depth_
        As in `MOMRegressor`. With `per_class`, compare depths within a class.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(400, 2))
    >>> y = np.where(X[:, 0] > 0, "right", "left")
    >>> X[:8], y[:8] = (90, 0), "left"
    >>> MOMClassifier(random_state=0).fit(X, y).predict([[-1, 0], [1, 0]]).tolist()
    ['left', 'right']

    References
    ----------
    [^1]: Mathieu (2021), M-estimation and Median of Means applied to statistical learning, §5.4.1.
    """
