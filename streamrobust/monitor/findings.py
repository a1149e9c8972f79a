"""What a monitor's stages make of a batch."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from .incidents.record import Incident
from .scoring.scores import Scores

if TYPE_CHECKING:
    from .incidents.habits import KeyHabits


@dataclass
class Findings:
    """Each stage fills in its member, and the later ones read it."""

    scores: Scores
    habits: "dict[str, KeyHabits]" = field(default_factory=dict)
    fleets: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    retired: list[str] = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)
