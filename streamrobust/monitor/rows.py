"""What a monitor reads of each row, besides its fields."""

import msgspec
import numpy as np

from streamrobust.pipeline.read.cells import Labels
from streamrobust.pipeline.rows import Rows, unread


class Closings(msgspec.Struct):
    """The closings of intervals, as `windows.watermarks` writes them, with their keys and rows' positions."""

    table: np.ndarray
    keys: Labels
    positions: np.ndarray


class MonitorRows(Rows):
    """Rows with their text.

    Attributes
    ----------
    categories
        The columns whose values are judged by how often they come.
    now, uptime, sweep, step
        The stream's clock after each row, in seconds. `now` is the time that can be trusted. `uptime` never
        goes back, and leaves out pauses and leaps. `sweep` rises by one on the row after which the fleet has
        had its turn. `step` is the usual time between a key's rows. Each origin has a clock of its own.
    peers
        With `--peers`: each row's group, or −1 while its key has none.
    tracks, codes, closings
        With `--every`: each event's track, its value in each column that has shares, and the intervals that
        the batch has closed.
    planned
        Whether a row is in a period that neither pages nor is learned.
    """

    categories: dict[str, Labels] = msgspec.field(default_factory=dict)
    now: np.ndarray = unread()
    uptime: np.ndarray = unread()
    sweep: np.ndarray = unread()
    step: np.ndarray = unread()
    planned: np.ndarray = unread()
    peers: Labels = msgspec.field(default_factory=Labels.none)
    tracks: np.ndarray = unread()
    closings: Closings | None = None
    codes: dict[str, np.ndarray] = msgspec.field(default_factory=dict)
