"""Streams from a linear or a logistic model of correlated fields."""

import math
from typing import Annotated

import numpy as np
from river.datasets import base
from scipy import optimize, special

from streamrobust.compiler.jit import Floats, Matrix

from ..core.parameters import NotNegative, Range, parameters
from ..core.values import check_count
from .generated import MOST_CELLS, Generated

CORRELATION = 0.6  # between neighbouring fields
SIGNAL = 4.0  # the deviation of a noise-free target or of a logit: the best classifier errs about 1 in 8


@parameters
class _Linear(Generated):
    n_features: int = 10
    change_at: int | None = None

    def _correlated(self) -> Matrix:
        """Draw standard normal fields, each correlated with the one before."""
        Z = self._rng.normal(size=(self.n_samples, self.n_features))
        for j in range(1, self.n_features):
            Z[:, j] = CORRELATION * Z[:, j - 1] + math.sqrt(1 - CORRELATION**2) * Z[:, j]
        return Z

    def _slope(self) -> Floats:
        """Draw coefficients that turn `_correlated` fields into a value of deviation `SIGNAL`."""
        slope, index = self._rng.normal(size=self.n_features), np.arange(self.n_features)
        return SIGNAL * slope / math.sqrt(slope @ CORRELATION ** abs(index[:, None] - index) @ slope)

    def _regimes(self) -> list[slice]:
        if (change_at := self.change_at) is None:
            return [slice(None)]
        check_count("change_at", change_at, 1, self.n_samples - 1)
        return [slice(change_at), slice(change_at, None)]


@parameters
class Regression(_Linear):
    """A target that is linear in correlated fields, plus normal noise.

    Parameters
    ----------
    n_samples
        The number of events.
    n_features
        The number of fields.
    noise
        The deviation of the noise. That of the noise-free target is 4.
    change_at
        The row from which other coefficients hold.
    seed
        Fixes the coefficients and the events.

    Attributes
    ----------
    fields
        The names of the fields.
    truth
        Each event's target without its noise.
    weights, intercept
        The coefficients that hold at the end, in the fields' units.

    Examples
    --------
    >>> stream = Regression(1000, n_features=3, seed=0)
    >>> X, y = stream.arrays()
    >>> X.shape, stream.fields
    ((1000, 3), ['x0', 'x1', 'x2'])
    >>> round(float((y - stream.truth).std()), 1)
    1.0
    """

    noise: NotNegative = 1.0

    def __post_init__(self) -> None:
        self._begin(base.REG)
        Z, level = self._correlated(), self._rng.uniform(-20, 20)
        self.truth = np.empty(len(Z))
        for rows in self._regimes():
            slope = self._slope()
            self.truth[rows] = Z[rows] @ slope + level
        self.weights = dict(zip(self.fields, (slope / self._unit).tolist(), strict=True))
        self.intercept = float(level - slope / self._unit @ self._offset)
        self._X, self._y = self._in_raw_units(Z), self.truth + self.noise * self._rng.normal(size=len(Z))


@parameters
class Classification(_Linear):
    """Labels drawn from a logistic model of correlated fields: False and True, or 0, 1, 2, …

    Parameters
    ----------
    n_samples
        The number of events.
    n_features
        The number of fields.
    n_classes
        The number of classes.
    rare
        The expected share of the last class, which is True if there are two.
    change_at
        The row from which other coefficients hold.
    seed
        Fixes the coefficients and the events.

    Attributes
    ----------
    fields
        The names of the fields.
    truth
        Each event's true probabilities, with a column for each class.

    Examples
    --------
    >>> stream = Classification(rare=0.01, seed=0)
    >>> round(float(stream.truth[:, 1].mean()), 3)
    0.01
    """

    n_classes: int = 2
    rare: Annotated[float, Range(1e-9, 0.5)] | None = None

    def __post_init__(self) -> None:
        n_classes = self.n_classes
        self._begin(base.BINARY_CLF if n_classes == 2 else base.MULTI_CLF, n_classes)
        check_count("n_classes", n_classes, 2, MOST_CELLS // self.n_samples)
        Z, logits = self._correlated(), np.zeros((self.n_samples, n_classes))
        for rows in self._regimes():
            for label in range(1 if n_classes == 2 else 0, n_classes):
                logits[rows, label] = Z[rows] @ self._slope()
            if self.rare is not None:
                logits[rows, -1] += _shift_for(self.rare, logits[rows])
        self.truth = special.softmax(logits, axis=1)
        labels = np.argmax(logits + self._rng.gumbel(size=logits.shape), axis=1)
        self._X, self._y = self._in_raw_units(Z), labels.astype(bool if n_classes == 2 else np.int64)


def _shift_for(share: float, logits: Matrix) -> float:
    """Return what to add to the last logit for its class to have that share."""
    lead = logits[:, -1] - special.logsumexp(logits[:, :-1], axis=1)
    return optimize.brentq(lambda shift: special.expit(lead + shift).mean() - share, -100, 100)
