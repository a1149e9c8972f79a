"""What a monitor reads of each row, besides its fields."""

import msgspec
import numpy as np

from streamrobust.pipeline.read.cells import Labels
from streamrobust.pipeline.rows import Rows, unread


class MonitorRows(Rows):
    """Rows with their text.

    Attributes
    ----------
    categories
        The columns whose values are judged by how often they come.
    intervals, closed, codes
        With `--every`: each event's interval, the first interval that is still open after it, and its value
        in each column that has shares.
    """

    categories: dict[str, Labels] = msgspec.field(default_factory=dict)
    intervals: np.ndarray = unread()
    closed: np.ndarray = unread()
    codes: dict[str, np.ndarray] = msgspec.field(default_factory=dict)
