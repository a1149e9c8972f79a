"""Growing one level of a tree from histograms of gradients.

A split's gain is G_left² / (H_left + λ) + G_right² / (H_right + λ) − G² / (H + λ), for sums G of gradients
and H of curvatures (Chen and Guestrin 2016, XGBoost, equation 7).
"""

import numpy as np

from streamrobust.compiler.jit import Cube, Floats, Ints, Matrix, SingleMatrix, compiled, inline
from streamrobust.compiler.state import State, scratch

from ..core.random import Random, permute
from .arrays import ByteMatrix, Bytes
from .bins import BINS
from .trees import LEAVES, Trees, child

FIELD_SHARE, MOST_FIELDS = 0.5, 32  # that are tried at each level
L2 = 1.0
CATEGORY_PRIOR = 5.0  # curvature, which keeps a rare category away from the ends of the order
_TIE = 1.0 + 1e-6  # gains closer than this are equal, so that rounding never chooses the split


class Splitter(State):
    """Working space. The caller fills `slopes`, with the gradient and curvature of each sampled event."""

    slopes: SingleMatrix = scratch("capacity", 2)
    nodes: Bytes = scratch("capacity")  # where each stored event is in the tree
    sampled_nodes: Bytes = scratch("capacity")
    histograms: Cube = scratch("splits", BINS, 2)
    totals: Matrix = scratch("splits", 2)
    gains: Floats = scratch("splits")
    blocks: Cube = scratch(2, 2 * LEAVES, 2)  # each node's slopes, in the drawn block and in a held-out one
    order: Ints = scratch(BINS)
    means: Floats = scratch(BINS)
    candidates: Ints = scratch("fields")

    def __init__(self, capacity: int) -> None:
        super().__init__(capacity=capacity, splits=LEAVES // 2)


@compiled
def split_level(
    splitter: Splitter,
    trees: Trees,
    level: int,
    binned: ByteMatrix,
    sample: Ints,
    least: float,
    random: Random,
) -> None:
    """Split each node at one level of the next tree, on a random share of the fields.

    Each side keeps a curvature of at least `least`.
    """
    tree, first = trees.count, 1 << level
    for node in range(first):
        splitter.totals[node, 0] = splitter.totals[node, 1] = splitter.gains[node] = 0.0
        trees.field[tree, first + node] = 0
        for byte in range(BINS // 8):
            trees.right[tree, first + node, byte] = 0
    for i in range(len(sample)):
        node = splitter.sampled_nodes[i] = int(splitter.nodes[sample[i]]) - first
        splitter.totals[node, 0] += np.float64(splitter.slopes[i, 0])
        splitter.totals[node, 1] += np.float64(splitter.slopes[i, 1])
    permute(random, splitter.candidates)
    useful = 0
    for field in range(len(binned)):
        useful += int(trees.bins.used[field] > 0)
    wanted = min(MOST_FIELDS, 1 + int(FIELD_SHARE * useful))
    for i in range(len(binned)):
        field = splitter.candidates[i]
        if wanted and trees.bins.used[field]:
            wanted -= 1
            _fill_histograms(splitter, binned[field], sample)
            for node in range(first):
                if splitter.totals[node, 1] >= 2.0 * least:
                    _try_field(splitter, trees, first, node, field, least)
                for index in range(1 + trees.bins.used[field]):
                    splitter.histograms[node, index, 0] = splitter.histograms[node, index, 1] = 0.0


@compiled
def descend(splitter: Splitter, trees: Trees, binned: ByteMatrix, count: int) -> None:
    """Move each stored event one level down the next tree."""
    tree, nodes = trees.count, splitter.nodes
    for place in range(count):
        node = int(nodes[place])
        nodes[place] = child(
            trees, tree, node, int(binned[min(int(trees.field[tree, node]), len(binned) - 1), place])
        )


@compiled
def sum_block(splitter: Splitter, sums: Matrix, block: Ints) -> None:
    """Add up a block's `slopes` in each node of the finished tree."""
    for node in range(LEAVES, 2 * LEAVES):
        sums[node, 0] = sums[node, 1] = 0.0
    for i in range(len(block)):
        node = int(splitter.nodes[block[i]]) & (2 * LEAVES - 1)
        sums[node, 0] += np.float64(splitter.slopes[i, 0])
        sums[node, 1] += np.float64(splitter.slopes[i, 1])
    for node in range(LEAVES - 1, 0, -1):
        sums[node, 0] = sums[2 * node, 0] + sums[2 * node + 1, 0]
        sums[node, 1] = sums[2 * node, 1] + sums[2 * node + 1, 1]


@compiled
def credit_fields(splitter: Splitter, trees: Trees, gains: Floats, scale: float) -> None:
    """Add to its field each split's out-of-bag gain, (v_left − v_right)(G_left H_right − G_right H_left) / H.

    The steps v are the drawn block's, and G and H the held-out one's. On the events that chose it, a split
    of pure noise gains more, the more values it had to choose from. Out of bag it gains 0 on average.
    """
    drawn, held_out = splitter.blocks[0], splitter.blocks[1]
    for node in range(1, LEAVES):
        left, right = 2 * node, 2 * node + 1
        step = drawn[left, 0] / (drawn[left, 1] + L2) - drawn[right, 0] / (drawn[right, 1] + L2)
        contrast = held_out[left, 0] * held_out[right, 1] - held_out[right, 0] * held_out[left, 1]
        field = min(int(trees.field[trees.count, node]), len(gains) - 1)
        gains[field] += scale * step * contrast / (held_out[node, 1] + L2)


@inline
def _fill_histograms(splitter: Splitter, column: Bytes, sample: Ints) -> None:
    histograms, nodes, slopes = splitter.histograms, splitter.sampled_nodes, splitter.slopes
    for i in range(len(sample)):
        node, index = nodes[i], column[np.uint64(sample[i])] & (BINS - 1)
        histograms[node, index, 0] += np.float64(slopes[i, 0])
        histograms[node, index, 1] += np.float64(slopes[i, 1])


@inline
def _rank_unordered(splitter: Splitter, histogram: Matrix, numeric: int, used: int) -> int:
    """List the bins of categories and missing values that hold events, by mean gradient (Fisher 1958)."""
    order, means, count = splitter.order, splitter.means, 0
    for turn in range(numeric, used + 1):
        index = turn + 1 if turn < used else 0
        if histogram[index, 1] > 0.0:
            mean, at = histogram[index, 0] / (histogram[index, 1] + CATEGORY_PRIOR), count
            while at and means[at - 1] > mean:
                order[at], means[at] = order[at - 1], means[at - 1]
                at -= 1
            order[at], means[at] = index, mean
            count += 1
    return count


@compiled
def _try_field(splitter: Splitter, trees: Trees, first: int, node: int, field: int, least: float) -> None:
    """Scan the bins for a better split, with the unordered ones after the numbers, and then before them."""
    histogram, order = splitter.histograms[node], splitter.order
    gradient, curvature = splitter.totals[node, 0], splitter.totals[node, 1]
    numeric, parent = trees.bins.numeric[field], gradient * gradient / (curvature + L2)
    unordered = _rank_unordered(splitter, histogram, numeric, trees.bins.used[field])
    for turn in range(2 if numeric and unordered else 1):
        lead = turn * unordered
        best, cut, last, heavier_left = (parent + splitter.gains[node]) * _TIE, -1, -1, False
        g = h = 0.0
        for at in range(numeric + unordered - 1):
            index = _bin_at(order, at, lead, numeric)
            g += histogram[index, 0]
            h += histogram[index, 1]
            left, right, rest = h + L2, curvature - h + L2, gradient - g
            score = g * g * right + rest * rest * left
            if score > best * left * right and min(h, curvature - h) >= least:
                best, cut, heavier_left = _TIE * score / (left * right), at, 2.0 * h > _TIE * curvature
        if cut < 0:
            continue
        last = cut
        while last + 1 < numeric + unordered and histogram[_bin_at(order, last + 1, lead, numeric), 1] == 0.0:
            last += 1
        splitter.gains[node] = best / _TIE - parent
        trees.field[trees.count, first + node] = field
        sides = trees.right[trees.count, first + node]
        for byte in range(BINS // 8):  # bins that no event here has go with the greater part
            sides[byte] = 0 if heavier_left else 255
        for at in range(numeric + unordered):
            index = _bin_at(order, at, lead, numeric)
            others = int(sides[index >> 3]) & ~(1 << (index & 7))
            sides[index >> 3] = others | (int(at > (cut + last) // 2) << (index & 7))


@inline
def _bin_at(order: Ints, at: int, lead: int, numeric: int) -> int:
    """Return the bin at a position of the scan, in which `lead` unordered bins come before the numbers."""
    return order[at] if at < lead else 1 + at - lead if at < lead + numeric else order[at - numeric]
