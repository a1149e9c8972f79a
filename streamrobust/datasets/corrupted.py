"""A wrapper that spoils a share of any dataset's rows."""

import itertools
import math
import numbers
import random
import statistics
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import field
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from river.datasets import base

from ..core.parameters import Range, Share, check_parameters, parameters
from ..core.values import check_range

PREVIEW = 500  # rows read ahead, to learn the labels and the usual size of each number
SPIKE = (10.0, 1000.0)  # the least and the most deviations by which a spike moves a number
LEVERAGE = 10.0  # deviations from the centre, in every field, of the point where leverage rows lie


@parameters
class Corrupted(base.Dataset):
    """Any river dataset, or any sequence of `(x, y)`, with some rows spoiled.

    Rows are spoiled as they pass, so the dataset may be endless. What is not a number is left as it is.
    Sizes are in deviations of the first 500 rows.

    Parameters
    ----------
    dataset
        The clean stream. It is not changed.
    targets
        The share of rows whose numeric target is raised by 10 to 1,000 deviations.
    flips
        The share of rows whose label is replaced by another one.
    leverage
        The share of rows moved to one point, 10 deviations out in every field, where they agree on a target.
    cells
        The share of numeric fields, over all rows, that move up or down by 10 to 1,000 deviations.
    burst
        Spoiled rows come in runs of this length. The shares stay the same.
    seed
        Fixes which rows are spoiled, and how. Every pass over one wrapper spoils the same rows.

    Examples
    --------
    >>> from river import datasets
    >>> clean = datasets.Phishing()
    >>> dirty = Corrupted(clean, flips=0.1, seed=0)
    >>> flipped = [seen != true for (_, seen), (_, true) in zip(dirty, clean)]
    >>> flipped == dirty.spoiled().tolist()
    True
    """

    dataset: Iterable[tuple[Any, ...]] = field(kw_only=False)
    targets: Share = 0.0
    flips: Share = 0.0
    leverage: Share = 0.0
    cells: Share = 0.0
    burst: Annotated[int, Range(1, 10**12)] = 1
    seed: int | None = None

    def __post_init__(self) -> None:
        check_parameters(self)
        check_range("targets + flips + leverage", math.fsum([self.targets, self.flips, self.leverage]), 0, 1)
        if isinstance(self.dataset, Iterator):
            raise TypeError("dataset can be read only once: pass the dataset itself, or a list of its rows")
        described = ("task", "n_features", "n_samples", "n_classes", "n_outputs", "sparse")
        super().__init__(**{name: getattr(self.dataset, name, None) for name in described})
        if self.targets and self.task not in (None, base.REG):
            raise ValueError(f"targets is for regression, not for {self.task.lower()}: use flips")
        if self.flips and self.task not in (None, base.BINARY_CLF, base.MULTI_CLF):
            raise ValueError(f"flips is for classification, not for {self.task.lower()}: use targets")
        self._entropy = int(np.random.default_rng(self.seed).integers(2**62))

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return (row for row, _ in self._rows())

    def spoiled(self, n_samples: int | None = None) -> NDArray[np.bool_]:
        """Say of each row, or of the first `n_samples`, whether it was spoiled."""
        return np.fromiter((spoiled for _, spoiled in self._first(n_samples)), bool)

    def arrays(self, n_samples: int | None = None) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the events, or the first `n_samples`, as a table and their targets.

        Columns are in the order in which their fields first appear, with NaN where a field is absent.
        """
        rows = [row for row, _ in self._first(n_samples)]
        fields = list(dict.fromkeys(name for x, *_ in rows for name in x))
        table = [[x.get(name, math.nan) for name in fields] for x, *_ in rows]
        numeric = all(value is None or isinstance(value, numbers.Real) for row in table for value in row)
        return np.array(table, float if numeric else object), np.array([row[1] for row in rows])

    def _first(self, n_samples: int | None) -> Iterator[tuple[tuple[Any, ...], bool]]:
        if n_samples is None and self.n_samples is None and isinstance(self.dataset, base.Dataset):
            raise ValueError("the dataset may be endless, so give n_samples")
        return itertools.islice(self._rows(), n_samples)

    def _rows(self) -> Iterator[tuple[tuple[Any, ...], bool]]:
        source, rng = iter(self.dataset), random.Random(self._entropy)
        preview = list(itertools.islice(source, PREVIEW))
        damage = _Damage(preview, rng)
        for index, (x, y, *extra) in enumerate(itertools.chain(preview, source)):
            if index % self.burst == 0:
                fate, broken = rng.random(), dict[Hashable, bool]()
            new_x, new_y = dict(x), y
            if fate < self.targets:
                new_y = damage.raise_target(y)
            elif fate < self.targets + self.flips:
                new_y = damage.flip(y)
            elif fate < self.targets + self.flips + self.leverage:
                new_x, new_y = damage.move_away(x), damage.leverage_target
            for name in x if self.cells else ():
                if broken.setdefault(name, rng.random() < self.cells):
                    new_x[name] = damage.spike(name, new_x[name])
            yield (new_x, new_y, *extra), new_x != x or (new_y is not y and bool(new_y != y))


class _Damage:
    """The ways to spoil a row, sized on a preview of the stream."""

    def __init__(self, preview: list[tuple[Any, ...]], rng: random.Random) -> None:
        columns: dict[Hashable, list[Any]] = {}
        for x, *_ in preview:
            for name, value in x.items():
                columns.setdefault(name, []).append(value)
        targets = [row[1] for row in preview if row[1] is not None]
        self._rng = rng
        self._usual = {name: _usual(values) for name, values in columns.items()}
        self._sides = {name: rng.choice((-1, 1)) for name in columns}
        self._target_deviation = _usual(targets)[1]
        self._labels = list(dict.fromkeys(y for y in targets if isinstance(y, Hashable)))
        if self._labels and all(isinstance(label, bool | np.bool_) for label in self._labels):
            self._labels = [False, True]
        self.leverage_target = rng.choice(targets) if targets else None

    def _size(self) -> float:
        return SPIKE[0] * (SPIKE[1] / SPIKE[0]) ** self._rng.random()

    def raise_target(self, y: Any) -> Any:
        return y + self._size() * self._target_deviation if _is_number(y) else y

    def flip(self, y: Any) -> Any:
        if y is None:
            return y
        if y not in self._labels:
            self._labels.append(y)
        return self._rng.choice([label for label in self._labels if label != y] or [y])

    def spike(self, name: Hashable, value: Any) -> Any:
        if not _is_number(value):
            return value
        _, deviation = self._usual.get(name) or _usual([value])
        return value + self._rng.choice((-1, 1)) * self._size() * deviation

    def move_away(self, x: dict[Hashable, Any]) -> dict[Hashable, Any]:
        moved = dict(x)
        for name, value in x.items():
            if _is_number(value):
                centre, deviation = self._usual.get(name) or _usual([value])
                moved[name] = centre + deviation * self._rng.gauss(LEVERAGE * self._sides.get(name, 1), 0.1)
        return moved


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def _usual(values: list[Any]) -> tuple[float, float]:
    """Return the median and the deviation of the numbers. A constant takes its own size for a deviation."""
    found = [float(value) for value in values if _is_number(value)] or [0.0]
    centre = statistics.median(found)
    return centre, statistics.pstdev(found) or abs(centre) or 1.0
