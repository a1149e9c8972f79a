"""Generated streams. Their fields come in raw units, each with its own size and offset."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from river.datasets import base
from scipy import optimize, special

from ..core.jit import Floats, Matrix
from ..core.values import check_count, check_range

MOST_CELLS = 10**9  # a stream is held in memory
CORRELATION = 0.6  # between neighbouring fields
SIGNAL = 4.0  # the deviation of a noise-free target or of a logit: the best classifier errs about 1 in 8
FAULT = 8.0  # deviations by which a fault moves a reading, at least


class _Generated(base.SyntheticDataset):
    """A stream that is drawn once, so that every pass over it gives the same events."""

    _X: NDArray[Any]
    _y: NDArray[Any]

    def __init__(self, task: str, n_samples: int, n_features: int, seed: int | None) -> None:
        check_count("n_features", n_features, 1, MOST_CELLS)
        check_count("n_samples", n_samples, 1, MOST_CELLS // n_features)
        super().__init__(task=task, n_features=n_features, n_samples=n_samples)
        self.seed = seed
        self.fields = [f"x{j}" for j in range(n_features)]
        self._rng = np.random.default_rng(seed)
        self._unit = 10.0 ** self._rng.uniform(-2, 3, n_features)
        self._offset = self._unit * self._rng.uniform(-20, 20, n_features)

    def __iter__(self) -> Iterator[tuple[dict[str, Any], Any]]:
        for row, target in zip(self._X, self._y.tolist(), strict=True):
            yield dict(zip(self.fields, row.tolist(), strict=True)), target

    def arrays(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return a new table of the events, with a column for each of `fields`, and their targets."""
        return self._X.copy(), self._y.copy()

    def _in_raw_units(self, standard: Matrix) -> Matrix:
        return standard * self._unit + self._offset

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


class Regression(_Generated):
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


class Classification(_Generated):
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


class Clusters(_Generated):
    """Normal clusters of equal shares. An event's target is the number of its cluster.

    Parameters
    ----------
    n_samples
        The number of events.
    n_features
        The number of fields.
    n_clusters
        The number of clusters.
    separation
        The distance between the two closest centres, in deviations of a cluster.
    seed
        Fixes the centres and the events.

    Attributes
    ----------
    fields
        The names of the fields.
    centers
        The centres in the fields' units, with a row for each cluster.

    Examples
    --------
    >>> Clusters(n_clusters=4, seed=0).centers.shape
    (4, 2)
    """

    def __init__(
        self,
        n_samples: int = 10_000,
        *,
        n_features: int = 2,
        n_clusters: int = 3,
        separation: float = 8.0,
        seed: int | None = None,
    ) -> None:
        super().__init__(base.MULTI_CLF, n_samples, n_features, seed)
        check_count("n_clusters", n_clusters, 2, 1000)
        check_range("separation", separation, 0, math.inf, ends="[)")
        self.n_classes = self.n_clusters = n_clusters
        self.separation = separation
        # Of many candidates, each centre is the farthest from those before it, so that they lie evenly.
        candidates = self._rng.uniform(-1, 1, (10 * n_clusters, n_features))
        chosen, gaps = [0], np.full(len(candidates), np.inf)
        while len(chosen) < n_clusters:
            gaps = np.minimum(gaps, np.linalg.norm(candidates - candidates[chosen[-1]], axis=1))
            chosen.append(int(gaps.argmax()))
        centers = candidates[chosen] * separation / gaps.max()
        self.centers = self._in_raw_units(centers)
        self._y = self._rng.integers(n_clusters, size=n_samples)
        self._X = self._in_raw_units(centers[self._y] + self._rng.normal(size=(n_samples, n_features)))


class Text(_Generated):
    """Messages in the field "text", labelled True when the meanings of their words sum to more than usual.

    Words are as unequally common as in real text. The labels hold no noise.

    Parameters
    ----------
    n_samples
        The number of messages.
    n_words
        The size of the vocabulary.
    length
        The number of words in a message.
    seed
        Fixes the meanings and the messages.

    Examples
    --------
    >>> x, y = next(iter(Text(100, length=4, seed=0)))
    >>> len(x["text"].split())
    4
    """

    def __init__(
        self, n_samples: int = 10_000, *, n_words: int = 100_000, length: int = 30, seed: int | None = None
    ) -> None:
        super().__init__(base.BINARY_CLF, n_samples, 1, seed)
        check_count("n_words", n_words, 2, MOST_CELLS)
        check_count("length", length, 1, MOST_CELLS // n_samples)
        self.n_words = n_words
        self.length = length
        self.fields, self.n_classes, self.sparse = ["text"], 2, True
        often = 1 / (10 + np.arange(n_words))  # the law of Zipf and Mandelbrot
        words = self._rng.choice(n_words, (n_samples, length), p=often / often.sum())
        meaning = self._rng.normal(size=n_words)[words].sum(axis=1)
        self._X = np.array([[" ".join(f"w{word}" for word in row)] for row in words.tolist()], dtype=object)
        self._y = meaning > np.median(meaning)


class Sensors(_Generated):
    """Readings that all follow one machine's load. An event's target says whether it holds a fault.

    A fault is in one reading: a spike, a sentinel of −9999 times a power of ten, or, with three fields or
    more, a value that is within its usual range but does not fit the load.

    Parameters
    ----------
    n_samples
        The number of events.
    n_features
        The number of sensors.
    faults
        The expected share of events with a fault.
    seed
        Fixes the sensors and the events.

    Attributes
    ----------
    fields
        The names of the fields.
    truth
        The readings as they would be without faults.

    Examples
    --------
    >>> stream = Sensors(seed=0)
    >>> X, faulty = stream.arrays()
    >>> bool(((X != stream.truth).any(axis=1) == faulty).all())
    True
    """

    def __init__(
        self, n_samples: int = 10_000, *, n_features: int = 5, faults: float = 0.01, seed: int | None = None
    ) -> None:
        super().__init__(base.BINARY_CLF, n_samples, n_features, seed)
        check_range("faults", faults, 0, 1)
        self.faults, self.n_classes = faults, 2
        rng, noise = self._rng, 1 / FAULT
        Z = rng.normal(size=(n_samples, 1)) + noise * rng.normal(size=(n_samples, n_features))
        self.truth = self._in_raw_units(Z)
        self._y = rng.random(n_samples) < faults
        rows = np.flatnonzero(self._y)
        columns = rng.integers(n_features, size=len(rows))
        spike = rng.choice([-1, 1], len(rows)) * FAULT * 10 ** rng.random(len(rows))
        misfit = Z[rows, columns] - np.copysign(rng.uniform(1.5, 2.5, len(rows)), Z[rows, columns])
        kinds = rng.integers(3 if n_features >= 3 else 2, size=len(rows))
        Z[rows, columns] = np.where(kinds == 0, spike, misfit)
        self._X = self._in_raw_units(Z)
        sentinels = -9999 * 10.0 ** np.maximum(0, np.ceil(np.log10(self._unit)) - 2)
        self._X[rows[kinds == 1], columns[kinds == 1]] = sentinels[columns[kinds == 1]]
