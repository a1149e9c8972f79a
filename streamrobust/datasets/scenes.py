"""Streams of clusters, of text and of sensor readings."""

import math

import numpy as np
from river.datasets import base

from ..core.values import check_count, check_range
from .generated import MOST_CELLS, Generated

FAULT = 8.0  # deviations by which a fault moves a reading, at least


class Clusters(Generated):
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


class Text(Generated):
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


class Sensors(Generated):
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
