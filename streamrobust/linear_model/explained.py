"""What the default linear learners can tell about an event, and about those that they have learned."""

import math
from collections.abc import Hashable
from typing import Any

from streamrobust.compiler.jit import Floats

from ..core.debug import debug_table
from ..core.fields import Event
from .base import Learner
from .scaler import CLIP, reaches
from .sparse import clipped_gap
from .tails import tamed


class Explained(Learner):
    """For a learner whose state is a `Linear`."""

    @property
    def n_learned(self) -> int:
        """How many events have been learned."""
        return self._state.scaler.reservoir.seen

    @property
    def n_downweighted(self) -> int:
        """How many of those got less than half of the full weight when they came."""
        return self._state.downweighted

    def clipped_one(self, x: Event) -> dict[Hashable, float]:
        """Return the fields that lie outside their trusted range, each with the value that is used instead.

        That is NaN for one so far out that it is taken for missing.
        """
        fields, clipped = self._state.fields, {}
        fields.read(x)
        for name, slot, value in zip(x, fields.slots.tolist(), fields.values.tolist(), strict=False):
            if slot >= 0 and math.isfinite(value):
                used = self._used(slot, value)
                if used != value:
                    clipped[name] = used
        return clipped

    def debug_one(self, x: Event, decimals: int = 5) -> str:
        """Return a table of each field's value, the one used if it was clipped, and its contribution."""
        parts, baseline = self._explain(x)
        return debug_table(x, parts, self.clipped_one(x), baseline, decimals)

    def _explain(self, x: Event) -> tuple[dict[Hashable, float], float]:
        """Return the contributions, and the answer for an event with every field at its usual value."""
        raise NotImplementedError

    def _used(self, slot: int, value: float) -> float:
        """Return what stands for a field's value."""
        scaler, sparse = self._state.scaler, self._state.sparse
        is_dense = slot < self._state.fields.pinned
        part = scaler if is_dense else sparse
        centre, scale = float(part.centre[slot]), float(part.scale[slot])
        if not scale > 0.0:  # it has been constant, and so has no slope yet
            return value
        z = (value - centre) / scale
        trusted, tail = map(float, reaches(scaler, slot, z) if is_dense else (CLIP, sparse.tails[slot]))
        return value if abs(z) <= trusted else centre + scale * tamed(z, trusted, tail)

    def _parts(self, x: Event, dense: Floats, outputs: Floats) -> dict[Hashable, float]:
        """Name the dense fields' contributions to the event at hand, and add those of the sparse ones."""
        fields, sparse = self._state.fields, self._state.sparse
        parts: dict[Any, float] = dict.fromkeys(x, 0.0)
        parts |= {name: part for name, part in zip(fields.names, dense.tolist(), strict=False) if part}
        for name, slot, value in zip(x, fields.slots.tolist(), fields.values.tolist(), strict=False):
            if slot >= fields.pinned:
                slope = sparse.gain * (sparse.weights[slot, : len(outputs)] @ outputs)
                parts[name] = float(slope * clipped_gap(sparse, slot, value))
        return parts
