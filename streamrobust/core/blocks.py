"""Rotating block means: a ring of means of consecutive blocks, combined by a median or a Huber estimate."""

import math

import numpy as np

from streamrobust.compiler.jit import Floats, compiled, inline
from streamrobust.compiler.state import State, array, setting

from .algebra import copy
from .order import median
from .scores import EFFICIENT_BETA, HUBER, m_estimate

CLEAN_BLOCKS = 0.7  # the share of blocks that should hold no outlier: a safe margin over a half
EARLY_BLOCKS = 8  # no block holds more than 1/8 of what came before, so that a young stream has several


def block_size_for(contamination: float) -> int:
    """Return the largest size at which `CLEAN_BLOCKS` of the blocks escape that share of outliers."""
    return max(1, int(math.log(CLEAN_BLOCKS) / math.log1p(-contamination)))


@inline
def most_outliers(contamination: float, count: float) -> float:
    """Return how many outliers chance may put among so many events: the binomial mean and 3 deviations."""
    return contamination * count + 3.0 * math.sqrt(contamination * (1.0 - contamination) * count)


class BlockMeans(State):
    """Built as `BlockMeans(blocks=..., size=...)`. The newest block replaces the oldest."""

    size: int = setting()
    seen: int
    closed: int
    means: Floats = array("blocks")
    open_count: int
    open_mean: float


@inline
def closes_block(open_count: int, size: int, seen: int) -> bool:
    """Say whether a block of so many values is full, after `seen` values in all."""
    return open_count >= min(size, seen // EARLY_BLOCKS)


@inline
def _add(blocks: BlockMeans, mean: float, count: int) -> bool:
    blocks.seen += count
    blocks.open_count += count
    share = count / blocks.open_count
    blocks.open_mean += mean * share - blocks.open_mean * share  # unlike a sum, this cannot overflow
    if not closes_block(blocks.open_count, blocks.size, blocks.seen):
        return False
    blocks.means[blocks.closed % len(blocks.means)] = blocks.open_mean
    blocks.closed += 1
    blocks.open_count, blocks.open_mean = 0, 0.0
    return True


@inline
def add_value(blocks: BlockMeans, value: float) -> bool:
    """Add a finite value to the open block, and say whether that closed it."""
    return _add(blocks, value, 1)


@inline
def closed_means(blocks: BlockMeans) -> Floats:
    """Return the means in the ring, in no particular order. There is one from the first value on."""
    return blocks.means[: min(blocks.closed, len(blocks.means))]


@compiled
def median_of_means(means: Floats, work: Floats) -> float:
    """MOM. `work` is at least as long as `means`."""
    copy(work[: len(means)], means)
    return median(work[: len(means)])


@compiled
def huber_of_means(means: Floats, work: Floats) -> float:
    """HOME. `work` is at least as long as `means`."""
    return m_estimate(means, work, EFFICIENT_BETA, HUBER, 0.0)


def pool(into: BlockMeans, other: BlockMeans) -> None:
    """Add another ring's blocks. If they do not all fit, each ring keeps the same share of its newest."""
    rings = [np.roll(closed_means(blocks), -blocks.closed) for blocks in (into, other)]
    recency = np.concatenate([np.linspace(0, 1, len(ring) + 1)[1:] for ring in rings])
    kept = np.concatenate(rings)[np.argsort(recency, kind="stable")][-len(into.means) :]
    open_mean, open_count = other.open_mean, other.open_count
    into.means[: len(kept)] = kept
    into.closed = len(kept)
    into.seen += other.seen - open_count
    if open_count:
        _add(into, open_mean, open_count)
