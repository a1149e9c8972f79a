"""What generated streams share. Their fields come in raw units, each with its own size and offset."""

from collections.abc import Iterator
from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from river.datasets import base

from streamrobust.compiler.jit import Matrix

from ..core.parameters import check_parameters, parameters
from ..core.values import check_count

MOST_CELLS = 10**9  # a stream is held in memory


@parameters
class Generated(base.SyntheticDataset):
    """A stream that is drawn once, so that every pass over it gives the same events."""

    n_samples: int = field(default=10_000, kw_only=False)
    seed: int | None = None

    def _begin(self, task: str, n_classes: int | None = None) -> None:
        """A subclass calls this, and then draws `_X` and `_y`."""
        check_parameters(self)
        check_count("n_features", self.n_features, 1, MOST_CELLS)
        check_count("n_samples", self.n_samples, 1, MOST_CELLS // self.n_features)
        super().__init__(task, self.n_features, self.n_samples, n_classes)
        self.fields = [f"x{j}" for j in range(self.n_features)]
        self._rng = np.random.default_rng(self.seed)
        self._unit = 10.0 ** self._rng.uniform(-2, 3, self.n_features)
        self._offset = self._unit * self._rng.uniform(-20, 20, self.n_features)
        self._X: NDArray[Any]
        self._y: NDArray[Any]

    def __iter__(self) -> Iterator[tuple[dict[str, Any], Any]]:
        for row, target in zip(self._X, self._y.tolist(), strict=True):
            yield dict(zip(self.fields, row.tolist(), strict=True)), target

    def arrays(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return a new table of the events, with a column for each of `fields`, and their targets."""
        return self._X.copy(), self._y.copy()

    def _in_raw_units(self, standard: Matrix) -> Matrix:
        return standard * self._unit + self._offset
