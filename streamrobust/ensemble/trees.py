"""An ensemble of complete binary trees on binned fields, with a value for each output in each leaf.

Node 1 is the root, and node n has the children 2n and 2n + 1. A split is the set of one field's bins that go
right, which serves thresholds, categories and missing values alike. An empty set is no split.
"""

import math

import numpy as np

from streamrobust.compiler.jit import Floats, compiled, inline
from streamrobust.compiler.state import State, array, upto

from ..core.algebra import copy
from .arrays import ByteCube, ByteMatrix, Bytes, Shorts, SingleCube
from .bins import BINS, Bins, bin_of

TREES, SPREAD_TREES = 160, 20  # the latter predict the logarithm of the size of a regressor's error
ALL_TREES = TREES + SPREAD_TREES
SLOTS = 256  # of fields: all that a byte can name
DEPTH = 5
LEAVES = 1 << DEPTH


class Trees(State):
    """A regressor has one output, in (y − origin) / unit. A classifier has a logit for each class."""

    count: int = upto("trees")
    origin: float
    unit: float = 1.0
    start: Floats = array("classes")  # the outputs before the first tree
    usual_error: float = 1.0  # which the spread trees multiply
    usual: Floats = array("fields", fill=math.nan)  # each field's median
    gains: Floats = array("fields")  # of the splits on it, out of bag: twice the fall in an event's loss
    bins: Bins
    field: ByteMatrix = array("trees", "leaves")  # a slot
    right: ByteCube = array("trees", "leaves", BINS // 8)
    values: SingleCube = array("trees", "leaves", "classes")

    def __init__(self) -> None:
        super().__init__(trees=ALL_TREES, leaves=LEAVES)


@inline
def child(trees: Trees, tree: int, node: int, index: int) -> int:
    """Return the node to which a bin leads."""
    return 2 * node + ((int(trees.right[tree, node, (index & (BINS - 1)) >> 3]) >> (index & 7)) & 1)


@compiled
def find_leaves(trees: Trees, row: Floats, binned: Bytes, leaves: Shorts) -> None:
    """Bin a row, and write its leaf in each of the first trees. They descend together, without branches."""
    for field in range(len(row)):
        binned[field] = bin_of(trees.bins, field, row[field])
    for tree in range(len(leaves)):
        leaves[tree] = 1
    for _ in range(DEPTH):
        for tree in range(len(leaves)):
            node = int(leaves[tree])
            leaves[tree] = child(trees, tree, node, int(binned[trees.field[tree, node]]))
    for tree in range(len(leaves)):
        leaves[tree] -= LEAVES


@inline
def sum_leaves(trees: Trees, leaves: Shorts, first: int, stop: int, output: int) -> float:
    total = 0.0
    for tree in range(first, min(stop, trees.count)):
        total += np.float64(trees.values[tree, np.uint64(leaves[tree]), output])
    return total


@compiled
def copy_trees(into: Trees, trees: Trees) -> None:
    into.count, into.usual_error = trees.count, trees.usual_error
    into.origin, into.unit = trees.origin, trees.unit
    copy(into.usual, trees.usual)
    copy(into.gains, trees.gains)
    copy(into.start, trees.start)
    for field in range(len(trees.bins.edges)):
        copy(into.bins.edges[field], trees.bins.edges[field])
        into.bins.numeric[field], into.bins.used[field] = trees.bins.numeric[field], trees.bins.used[field]
    for tree in range(trees.count):
        for node in range(trees.field.shape[1]):
            into.field[tree, node] = trees.field[tree, node]
            for byte in range(BINS // 8):
                into.right[tree, node, byte] = trees.right[tree, node, byte]
            for output in range(len(trees.start)):
                into.values[tree, node, output] = trees.values[tree, node, output]
