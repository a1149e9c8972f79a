"""What `learn` and `predict` read of each row, besides its fields."""

from typing import ClassVar

import msgspec
import numpy as np

from streamrobust.pipeline.read.cells import Labels
from streamrobust.pipeline.rows import Rows, unread
from streamrobust.saving.migrations.checkpoints import named_columns
from streamrobust.saving.versions import Migrations


class LabelledRows(Rows):
    """Rows with targets.

    Attributes
    ----------
    targets, labelled
        Each row's target as a number, or NaN, and whether it had one at all.
    ids
        The text by which a label finds its event.
    events, waits, drops
        The position of a label's event, whether an event was kept to wait for its label, and the position of
        the event that it pushed out.
    """

    targets: np.ndarray = unread()
    labelled: np.ndarray = unread()
    ids: Labels = msgspec.field(default_factory=Labels.none)
    events: np.ndarray = unread()
    waits: np.ndarray = unread()
    drops: np.ndarray = unread()

    _migrations: ClassVar[Migrations] = (named_columns,)
