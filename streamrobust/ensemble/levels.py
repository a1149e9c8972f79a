"""Running means of the residual: over all events, in the leaves of a few trees, and in each category.

They follow what has happened since the trees were grown, and categories too rare for a bin (target encoding).
Each field's categories count by the slope of later residuals on their means, which is 0 for a field of noise.
"""

import math

import numpy as np

from streamrobust.compiler.jit import Floats, Ints, Matrix, compiled, inline
from streamrobust.compiler.state import State, array, scratch

from ..core.algebra import clamp, fill, multiply
from .arrays import Shorts, SingleCube
from .categories import FIRST_CODE, bucket_of
from .trees import LEAVES

FAST, SLOW, LEAF, CATEGORY = range(4)
KINDS = 4
KEPT = (0.4, 0.94, 0.95, 0.99)  # of a cell's sums, at each event in it
LEVEL_EVENTS = 3.0  # of a residual of 0, that each level starts from
LEAF_TREES = 16
FIRST_BUCKET = 2 + LEAF_TREES * LEAVES
BUCKETS = 32_768  # into which the categories are hashed, once there are any
SLOPE_MEMORY, SLOPE_PRIOR = 5000.0, 100.0  # events; the prior is a slope of 1
STEEPEST = 3.0  # a slope above 1 undoes some of the means' shrinkage
_CROSS, _SQUARE, _EVENTS = range(3)


class Levels(State):
    sums: SingleCube = array(f"{FIRST_BUCKET}+buckets", "classes", 2)  # of gradients, and of curvatures
    slopes: Matrix = array("fields", 3)  # fading sums of mean · gradient, mean² · curvature, and 1
    count: int = scratch()
    cells: Ints = scratch(f"{2 + LEAF_TREES}+fields")
    kinds: Ints = scratch(f"{2 + LEAF_TREES}+fields")
    owners: Ints = scratch(f"{2 + LEAF_TREES}+fields")  # a category's field

    def gains(self) -> Floats:
        """Return by how much each field's categories lower twice the loss of an event."""
        return np.array([_slope(sums) * sums[_CROSS] / (sums[_EVENTS] or 1.0) for sums in self.slopes])


@inline
def _slope(sums: Floats) -> float:
    found = sums[_CROSS] / sums[_SQUARE] if sums[_SQUARE] > 0.0 else 1.0
    return 1.0 + (max(0.0, min(found, STEEPEST)) - 1.0) * sums[_EVENTS] / (sums[_EVENTS] + SLOPE_PRIOR)


@inline
def _mean(levels: Levels, cell: int, output: int, prior: float) -> float:
    return np.float64(levels.sums[cell, output, 0]) / (np.float64(levels.sums[cell, output, 1]) + prior)


@compiled
def find_cells(levels: Levels, row: Floats, leaves: Shorts, late: bool) -> None:
    """List an event's cells. Where targets come `late`, only the categories' levels last long enough."""
    cells, kinds, count = levels.cells, levels.kinds, 0 if late else 2
    cells[0], kinds[0], cells[1], kinds[1] = 0, FAST, 1, SLOW
    buckets = len(levels.sums) - FIRST_BUCKET
    for field in range(len(row) if buckets else 0):
        if row[field] >= FIRST_CODE:
            cells[count], kinds[count] = FIRST_BUCKET + bucket_of(row[field], buckets), CATEGORY
            levels.owners[count] = field
            count += 1
    for tree in range(0 if late else min(LEAF_TREES, len(leaves))):
        cells[count], kinds[count] = 2 + tree * LEAVES + int(leaves[tree]), LEAF
        count += 1
    levels.count = count


@compiled
def read_levels(levels: Levels, into: Matrix, first: int, prior: float) -> None:
    """Write the Newton step of each kind of cell into the columns from `first` on."""
    for k in range(len(into)):
        fill(into[k, first : first + KINDS], 0.0)
        for i in range(levels.count):
            kind, mean = levels.kinds[i], _mean(levels, levels.cells[i], k, prior)
            if kind == CATEGORY:
                mean *= _slope(levels.slopes[levels.owners[i]])
            into[k, first + kind] += mean / LEAF_TREES if kind == LEAF else mean


@compiled
def track_levels(levels: Levels, gradients: Floats, curvatures: Floats, prior: float, cap: float) -> None:
    """Add an event to its cells. Its gradients may pass the `cap` only in its categories."""
    for i in range(levels.count):
        cell, kind = levels.cells[i], levels.kinds[i]
        if kind == CATEGORY:
            _track_slope(levels, levels.slopes[levels.owners[i]], cell, gradients, curvatures, prior)
        kept, most = KEPT[kind], math.inf if kind == CATEGORY else cap
        for k in range(len(gradients)):
            gradient = clamp(gradients[k], most)
            levels.sums[cell, k, 0] = kept * np.float64(levels.sums[cell, k, 0]) + gradient
            levels.sums[cell, k, 1] = kept * np.float64(levels.sums[cell, k, 1]) + curvatures[k]


@inline
def _track_slope(
    levels: Levels, sums: Floats, cell: int, gradients: Floats, curvatures: Floats, prior: float
) -> None:
    multiply(sums, 1.0 - 1.0 / SLOPE_MEMORY)
    sums[_EVENTS] += 1.0
    for k in range(1 if len(gradients) == 2 else 0, len(gradients)):  # of two classes, each mirrors the other
        mean = _mean(levels, cell, k, prior)
        sums[_CROSS] += mean * gradients[k]
        sums[_SQUARE] += mean * mean * curvatures[k]


@compiled
def renew_levels(levels: Levels, stretch: float) -> None:
    """For new trees: empty the leaves' cells, and carry the others over to the target's new unit."""
    carried = 0.01 < stretch < 100.0
    for cell in range(len(levels.sums)):
        for k in range(levels.sums.shape[1]):
            if carried and not 2 <= cell < FIRST_BUCKET:
                levels.sums[cell, k, 0] = stretch * np.float64(levels.sums[cell, k, 0])
            else:
                levels.sums[cell, k, 0] = levels.sums[cell, k, 1] = 0.0
    for field in range(len(levels.slopes)):
        multiply(levels.slopes[field, :_EVENTS], stretch * stretch if carried else 0.0)
