"""Running means of the residual: over all events, in the leaves of a few trees, and in each category.

They follow what has happened since the trees were grown, and categories too rare for a bin.
"""

import numpy as np

from streamrobust.compiler.jit import Floats, Ints, Matrix, compiled
from streamrobust.compiler.state import State, array, scratch

from ..core.algebra import fill
from .arrays import Shorts, SingleCube
from .categories import FIRST_CODE, bucket_of
from .trees import LEAVES

FAST, SLOW, LEAF, CATEGORY = range(4)
KINDS = 4
KEPT = (0.4, 0.94, 0.95, 0.99)  # of a cell's sums, at each event in it
LEAF_TREES = 16
BUCKETS = 4096  # into which the categories are hashed


class Levels(State):
    sums: SingleCube = array(
        2 + BUCKETS + LEAF_TREES * LEAVES, "classes", 2
    )  # of gradients, and of curvatures
    count: int = scratch()
    cells: Ints = scratch(f"{2 + LEAF_TREES}+fields")
    kinds: Ints = scratch(f"{2 + LEAF_TREES}+fields")


@compiled
def find_cells(levels: Levels, row: Floats, leaves: Shorts, late: bool) -> None:
    """List an event's cells. Where targets come `late`, only the categories' levels last long enough."""
    cells, kinds, count = levels.cells, levels.kinds, 0 if late else 2
    cells[0], kinds[0], cells[1], kinds[1] = 0, FAST, 1, SLOW
    for field in range(len(row)):
        if row[field] >= FIRST_CODE:
            cells[count], kinds[count] = 2 + bucket_of(row[field], BUCKETS), CATEGORY
            count += 1
    for tree in range(0 if late else min(LEAF_TREES, len(leaves))):
        cells[count], kinds[count] = 2 + BUCKETS + tree * LEAVES + int(leaves[tree]), LEAF
        count += 1
    levels.count = count


@compiled
def read_levels(levels: Levels, into: Matrix, first: int, prior: float) -> None:
    """Write the Newton step of each kind of cell into the columns from `first` on."""
    for k in range(len(into)):
        fill(into[k, first : first + KINDS], 0.0)
        for i in range(levels.count):
            cell, kind = levels.cells[i], levels.kinds[i]
            mean = np.float64(levels.sums[cell, k, 0]) / (np.float64(levels.sums[cell, k, 1]) + prior)
            into[k, first + kind] += mean / LEAF_TREES if kind == LEAF else mean


@compiled
def track_levels(levels: Levels, gradients: Floats, curvatures: Floats) -> None:
    for i in range(levels.count):
        cell, kind = levels.cells[i], levels.kinds[i]
        kept = KEPT[kind]
        for k in range(len(gradients)):
            levels.sums[cell, k, 0] = kept * np.float64(levels.sums[cell, k, 0]) + gradients[k]
            levels.sums[cell, k, 1] = kept * np.float64(levels.sums[cell, k, 1]) + curvatures[k]


@compiled
def renew_levels(levels: Levels, stretch: float) -> None:
    """For new trees: empty the leaves' cells, and carry the others over to the target's new unit."""
    for cell in range(len(levels.sums)):
        for k in range(levels.sums.shape[1]):
            if cell >= 2 + BUCKETS or not 0.01 < stretch < 100.0:
                levels.sums[cell, k, 0] = levels.sums[cell, k, 1] = 0.0
            else:
                levels.sums[cell, k, 0] = stretch * np.float64(levels.sums[cell, k, 0])
