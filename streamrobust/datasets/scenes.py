"""Streams of clusters, of text and of sensor readings."""

from typing import Annotated

import numpy as np
from river.datasets import base

from ..core.parameters import NotNegative, Range, Share, parameters
from ..core.values import check_count
from .generated import MOST_CELLS, Generated

FAULT = 8.0  # deviations by which a fault moves a reading, at least


@parameters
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

    n_features: int = 2
    n_clusters: Annotated[int, Range(2, 1000)] = 3
    separation: NotNegative = 8.0

    def __post_init__(self) -> None:
        n_samples, n_features, n_clusters = self.n_samples, self.n_features, self.n_clusters
        self._begin(base.MULTI_CLF, n_clusters)
        # Of many candidates, each centre is the farthest from those before it, so that they lie evenly.
        candidates = self._rng.uniform(-1, 1, (10 * n_clusters, n_features))
        chosen, gaps = [0], np.full(len(candidates), np.inf)
        while len(chosen) < n_clusters:
            gaps = np.minimum(gaps, np.linalg.norm(candidates - candidates[chosen[-1]], axis=1))
            chosen.append(int(gaps.argmax()))
        centers = candidates[chosen] * self.separation / gaps.max()
        self.centers = self._in_raw_units(centers)
        self._y = self._rng.integers(n_clusters, size=n_samples)
        self._X = self._in_raw_units(centers[self._y] + self._rng.normal(size=(n_samples, n_features)))


@parameters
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

    n_words: Annotated[int, Range(2, MOST_CELLS)] = 100_000
    length: int = 30
    n_features = 1

    def __post_init__(self) -> None:
        n_samples, n_words, length = self.n_samples, self.n_words, self.length
        self._begin(base.BINARY_CLF, 2)
        check_count("length", length, 1, MOST_CELLS // n_samples)
        self.fields, self.sparse = ["text"], True
        often = 1 / (10 + np.arange(n_words))  # the law of Zipf and Mandelbrot
        words = self._rng.choice(n_words, (n_samples, length), p=often / often.sum())
        meaning = self._rng.normal(size=n_words)[words].sum(axis=1)
        self._X = np.array([[" ".join(f"w{word}" for word in row)] for row in words.tolist()], dtype=object)
        self._y = meaning > np.median(meaning)


@parameters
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

    n_features: int = 5
    faults: Share = 0.01

    def __post_init__(self) -> None:
        n_samples, n_features = self.n_samples, self.n_features
        self._begin(base.BINARY_CLF, 2)
        rng, noise = self._rng, 1 / FAULT
        Z = rng.normal(size=(n_samples, 1)) + noise * rng.normal(size=(n_samples, n_features))
        self.truth = self._in_raw_units(Z)
        self._y = rng.random(n_samples) < self.faults
        rows = np.flatnonzero(self._y)
        columns = rng.integers(n_features, size=len(rows))
        spike = rng.choice([-1, 1], len(rows)) * FAULT * 10 ** rng.random(len(rows))
        misfit = Z[rows, columns] - np.copysign(rng.uniform(1.5, 2.5, len(rows)), Z[rows, columns])
        kinds = rng.integers(3 if n_features >= 3 else 2, size=len(rows))
        Z[rows, columns] = np.where(kinds == 0, spike, misfit)
        self._X = self._in_raw_units(Z)
        sentinels = -9999 * 10.0 ** np.maximum(0, np.ceil(np.log10(self._unit)) - 2)
        self._X[rows[kinds == 1], columns[kinds == 1]] = sentinels[columns[kinds == 1]]
