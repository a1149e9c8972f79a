"""All that a boosted learner has learned: the trees in use, those being grown, and their blend."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamrobust.compiler.atomic import atomic
from streamrobust.compiler.jit import Floats
from streamrobust.compiler.state import State, array, scratch, setting
from streamrobust.saving.versions import Export

from ..core.blocks import BlockMeans
from ..core.fields import Fields
from ..core.reservoir import Reservoir, ring
from ..core.scales import RunningScale
from ..core.totals import Skew
from ..linear_model.short_memory import ShortMemory, forget_change
from .arrays import Bytes, Shorts
from .blend import Blend
from .booster import Booster, begin
from .levels import BUCKETS, FIRST_BUCKET, Levels
from .trees import ALL_TREES, SLOTS, Trees

RESIDUALS = 1024  # that an interval is taken from
BLOCKS, BLOCK_SIZE = 16, 32  # of losses: their median rises once a change has lasted some 250 events
SCALE_MEMORY = 512.0


class Boosted(State):
    automatic: bool = setting()  # whether `skew` decides `booster.mean`
    late: bool = setting()  # whether targets come after a horizon
    denoise: bool = setting()
    fields: Fields
    booster: Booster
    trees: Trees
    blend: Blend
    levels: Levels
    short: ShortMemory
    skew: Skew
    noise: RunningScale  # of the errors: their MAD, or for the mean their root mean square
    recent: Reservoir
    residuals: Floats = array(RESIDUALS)  # each over the spread that was predicted for it
    signed: bool  # whether a trusted target has been negative
    losses: BlockMeans  # 1 for a mistake or a large error
    usual_loss: float
    downweighted: int
    credit: float  # steps that the booster is owed
    counts: Floats = array("classes")  # of the labels, fading
    flipped: Floats = array("classes")  # the expected number of flips among them
    # Of the event at hand. The caller fills `linear`: the linear learner's probabilities, or its prediction
    # followed by the one that it made when a target that comes now was wanted.
    linear: Floats = scratch("outputs")
    offsets: Floats = scratch("classes")
    blended: Floats = scratch("classes")  # a regressor's prediction, or the chances of the true label
    probabilities: Floats = scratch("classes")  # the answer: those, or the chances of the label that is seen
    gradients: Floats = scratch("classes")
    curvatures: Floats = scratch("classes")
    design: Floats = scratch("1+dense", fill=1.0)  # for `short`: 1, the prediction, and each field's rank
    in_burst: bool = scratch()  # whether it is left out of a mean for that
    binned: Bytes = scratch(SLOTS)
    leaves: Shorts = scratch(ALL_TREES)
    work: Floats = scratch(RESIDUALS)
    coverage: float = scratch()  # of the intervals that a batch asks for, or 0
    audit: bool = scratch()  # whether a batch of labels asks for the weights

    def __init__(self, model: Any, estimate: str | None, follow_bursts: bool) -> None:
        """Take the parameters of a boosted learner. A classifier has no `estimate`."""
        super().__init__(
            automatic=estimate == "auto",
            late=model.horizon > 0,
            fields=Fields(limit=SLOTS, absent=model.absent),
            booster=Booster(estimate, model.seed),
            short=ShortMemory(follow_bursts, model.horizon),
            noise=RunningScale(memory=SCALE_MEMORY),
            recent=ring(RESIDUALS),
            losses=BlockMeans(blocks=BLOCKS, size=BLOCK_SIZE),
        )
        if estimate is not None:
            self.resize("classes", 1)
            self.resize("outputs", 2)

    def on_new_class(self) -> None:
        """Start the newest class with the odds of one event in all so far."""
        rare = -math.log1p(self.booster.sample.reservoir.seen)
        self.resize("outputs", len(self.counts))
        self.trees.start[-1] = self.booster.trees.start[-1] = rare
        self.booster.sample.fits[-1] = math.exp(rare)

    def has_categories(self) -> bool:
        return len(self.levels.sums) > FIRST_BUCKET

    def expect_categories(self) -> None:
        """Make room for the categories' levels, which a model of numbers alone does without."""
        with self.fields.claimed(), atomic(self):
            self.resize("buckets", BUCKETS)

    def resize(self, size: str, length: int, keep: NDArray[np.intp] | None = None) -> None:
        super().resize(size, length, keep)
        if size == "fields" and not self.booster.classifies:
            super().resize("dense", 1 + length)
            forget_change(self.short)
        if keep is not None:  # the splits name slots that have moved, so the trees are grown anew
            self.trees.count = 0
            begin(self.booster, self.booster.since)

    def restore(self, saved: Export) -> None:
        sizes = saved["sizes"]
        outputs = sizes["classes"] if self.booster.classifies else 2 * (sizes["classes"] == 1)
        if sizes["outputs"] != outputs or not (outputs or self.booster.classifies):
            raise ValueError("the outputs do not match their arrays")
        if not self.booster.classifies and sizes["fields"] and sizes["dense"] != 1 + sizes["fields"]:
            raise ValueError("the fields do not match their arrays")
        super().restore(saved)
