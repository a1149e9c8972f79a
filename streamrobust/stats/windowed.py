"""What the univariate statistics share: a window of block means that can be fed and merged."""

import abc
import math
from typing import Annotated, Any, Self

import numpy as np
from river import stats

from streamrobust.compiler.jit import Column, Floats, kernel
from streamrobust.saving.envelope import Saved

from ..core.blocks import BlockMeans, add_value, block_size_for, closed_means, pool
from ..core.parameters import Range, check_parameters, parameters
from ..core.values import as_column, as_number, check_count

DEFAULT_WINDOW = 10_000
FEWEST_BLOCKS = 32  # in a default window: with fewer, chance alone could spoil half of them
MOST_BLOCKS = 10_000_000
BlockSize = Annotated[int, Range(1, 10**12)]


@kernel
def _update(blocks: BlockMeans, value: float) -> None:
    if math.isfinite(value):
        add_value(blocks, value)


@kernel
def _update_many(blocks: BlockMeans, values: Column) -> None:
    for i in range(len(values)):
        if math.isfinite(values[i]):
            add_value(blocks, values[i])


def measure_blocks(statistic: Any, most: int) -> dict[str, int]:
    """Return the size of a statistic's blocks, and how many cover its window, or the default one."""
    check_parameters(statistic)
    size = getattr(statistic, "block_size", 1) or block_size_for(statistic.contamination)
    length = max(DEFAULT_WINDOW, FEWEST_BLOCKS * size) if statistic.window is None else statistic.window
    check_count("window", length, size, most * size)
    return {"size": size, "blocks": -(-length // size)}


def check_mergeable(into: Saved, other: Saved) -> None:
    if type(other) is not type(into):
        raise TypeError(f"cannot merge {type(other).__name__} into {type(into).__name__}")
    if other._parameters() != into._parameters():
        raise ValueError(f"cannot merge the settings {other._parameters()} into {into._parameters()}")


@parameters
class Windowed(Saved, stats.base.Univariate):
    """A statistic of the latest block means."""

    window: int | None = None

    def __post_init__(self) -> None:
        self._state = BlockMeans(**measure_blocks(self, MOST_BLOCKS))

    def update(self, x: Any) -> None:
        """Add a value. `None`, NaN and ±inf are skipped."""
        _update(self._state, x if type(x) is float else as_number(x, "x"))

    def update_many(self, X: Any) -> None:
        """Add the values of a sequence, or of a NumPy, Arrow, pandas or polars column, in order."""
        _update_many(self._state, as_column(X, "X"))

    def get(self) -> float | None:
        """Return the statistic, or `None` before the first value."""
        means = closed_means(self._state)
        return float(self._combine(means, np.empty_like(means))) if len(means) else None

    def merge(self, other: Self) -> Self:
        """Pool the blocks of another statistic with the same settings into this one, and return this one."""
        check_mergeable(self, other)
        pool(self._state, other._state)
        return self

    @abc.abstractmethod
    def _combine(self, means: Floats, work: Floats) -> float: ...
