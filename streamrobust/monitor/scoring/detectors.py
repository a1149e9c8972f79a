"""One key's detectors."""

import math
from collections.abc import Collection

import msgspec
import numpy as np

from streamrobust.anomaly import RobustDetector, SeriesDetector
from streamrobust.compiler.compaction import compact
from streamrobust.pipeline.read.cells import fold


class Detectors(msgspec.Struct):
    """One key's check across fields and, if there is a time, its check of each field along time.

    They are built only once the key has a few rows, so that a long tail of rare keys costs little.
    """

    across: RobustDetector | None = None
    along: SeriesDetector | None = None
    held: list[tuple[tuple[str, ...], np.ndarray, np.ndarray]] = []  # names, times and values
    trained_to: float = -math.inf  # the last time in a saved model, until the key's first row
    is_behind: bool = False  # that row was no later

    def built(self) -> list[RobustDetector | SeriesDetector]:
        return [it for it in (self.across, self.along) if it is not None]

    def compact(self) -> None:
        for detector in self.built():
            compact(detector._state)

    def inherit(self, initialise_from: dict[str, str]) -> None:
        """Give each of these fields, if it is new, all that has been learned of the other."""
        for detector in self.built():
            known = detector._fields.names
            for new, old in initialise_from.items():
                if new not in known and old in known:
                    detector._fields.duplicate(old, new, detector._state)

    def keep_only(self, names: Collection[str]) -> None:
        for detector in self.built():
            slots = [slot for slot, name in enumerate(detector._fields.names) if name in names]
            detector._fields.rearrange(np.array(slots, np.int64), detector._state)
            detector._state.resize("fields", len(slots))


def folded_names(names: tuple[str, ...]) -> tuple[str, ...]:
    """Name the fields for the detectors, so that letter case and spaces in a header change no score."""
    folded: dict[str, None] = {}
    for slot, name in enumerate(map(fold, names)):
        folded[f"{name}\0{slot}" if name in folded else name] = None
    return tuple(folded)
