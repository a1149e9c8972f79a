"""What generated streams share. Their fields come in raw units, each with its own size and offset."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from river.datasets import base

from streamrobust.compiler.jit import Matrix

from ..core.values import check_count

MOST_CELLS = 10**9  # a stream is held in memory


class Generated(base.SyntheticDataset):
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
