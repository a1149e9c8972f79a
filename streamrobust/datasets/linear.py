"""Streams from a linear or a logistic model of correlated fields."""

import math

import numpy as np
from river.datasets import base
from scipy import optimize, special

from streamrobust.compiler.jit import Floats, Matrix

from ..core.values import check_count, check_range
from .generated import MOST_CELLS, Generated

CORRELATION = 0.6  # between neighbouring fields
SIGNAL = 4.0  # the deviation of a noise-free target or of a logit: the best classifier errs about 1 in 8


class _Linear(Generated):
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

    def _regimes(self, change_at: int | None) -> list[slice]:
        if change_at is None:
            return [slice(None)]
        check_count("change_at", change_at, 1, self.n_samples - 1)
        return [slice(change_at), slice(change_at, None)]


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

    def __init__(
        self,
        n_samples: int = 10_000,
        *,
        n_features: int = 10,
        noise: float = 1.0,
        change_at: int | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(base.REG, n_samples, n_features, seed)
        check_range("noise", noise, 0, math.inf, ends="[)")
        self.noise = noise
        self.change_at = change_at
        Z, level = self._correlated(), self._rng.uniform(-20, 20)
        self.truth = np.empty(n_samples)
        for rows in self._regimes(change_at):
            slope = self._slope()
            self.truth[rows] = Z[rows] @ slope + level
        self.weights = dict(zip(self.fields, (slope / self._unit).tolist(), strict=True))
        self.intercept = float(level - slope / self._unit @ self._offset)
        self._X, self._y = self._in_raw_units(Z), self.truth + noise * self._rng.normal(size=n_samples)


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

    def __init__(
        self,
        n_samples: int = 10_000,
        *,
        n_features: int = 10,
        n_classes: int = 2,
        rare: float | None = None,
        change_at: int | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(base.BINARY_CLF if n_classes == 2 else base.MULTI_CLF, n_samples, n_features, seed)
        check_count("n_classes", n_classes, 2, MOST_CELLS // n_samples)
        self.n_classes = n_classes
        self.rare = rare
        self.change_at = change_at
        Z, logits = self._correlated(), np.zeros((n_samples, n_classes))
        for rows in self._regimes(change_at):
            for label in range(1 if n_classes == 2 else 0, n_classes):
                logits[rows, label] = Z[rows] @ self._slope()
            if rare is not None:
                check_range("rare", rare, 1e-9, 0.5)
                logits[rows, -1] += _shift_for(rare, logits[rows])
        self.truth = special.softmax(logits, axis=1)
        labels = np.argmax(logits + self._rng.gumbel(size=logits.shape), axis=1)
        self._X, self._y = self._in_raw_units(Z), labels.astype(bool if n_classes == 2 else np.int64)


def _shift_for(share: float, logits: Matrix) -> float:
    """Return what to add to the last logit for its class to have that share."""
    lead = logits[:, -1] - special.logsumexp(logits[:, :-1], axis=1)
    return optimize.brentq(lambda shift: special.expit(lead + shift).mean() - share, -100, 100)
