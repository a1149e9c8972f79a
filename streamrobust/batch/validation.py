"""Cross-validation by the median of the folds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import cross_val_score


def median_cross_val_score(
    estimator: Any, X: ArrayLike, y: ArrayLike | None = None, *, cv: Any, **options: Any
) -> float:
    """Return the median of the folds' scores, which outliers in fewer than half the folds cannot move far.

    Parameters
    ----------
    estimator, X, y, options
        As in scikit-learn's `cross_val_score`, `scoring` and `n_jobs` included.
    cv
        A splitter, or the number of folds: more than twice the number of outliers.

    Examples
    --------
    >>> from sklearn.linear_model import HuberRegressor
    >>> X = np.arange(100.0)[:, None]
    >>> y = 2 * X[:, 0] + np.where(X[:, 0] == 50, 1e4, 0)
    >>> median_cross_val_score(HuberRegressor(), X, y, cv=5, scoring="neg_mean_squared_error") > -0.01
    True

    References
    ----------
    [^1]: Mathieu (2021), M-estimation and Median of Means applied to statistical learning, Figure 6.9.
    """
    return float(np.median(cross_val_score(estimator, X, y, cv=cv, **options)))


def best_median(cv_results: Mapping[str, Any]) -> int:
    """Pick the candidate whose folds have the best median score: `GridSearchCV(..., refit=best_median)`."""
    folds = [row for key, row in cv_results.items() if key.startswith("split") and key.endswith("test_score")]
    if not folds:
        raise ValueError("best_median needs a search with one scoring metric")
    return int(np.nanargmax(np.median(folds, axis=0)))
