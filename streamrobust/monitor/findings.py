"""What a monitor's stages make of a batch."""

from dataclasses import dataclass, field

from .incidents.record import Incident
from .scoring.scores import Scores


@dataclass
class Findings:
    """Each stage fills in its member, and the later ones read it."""

    scores: Scores
    updates: list[dict] = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)
