"""A batch of scored rows as the kernels see it, and the one row that is in hand."""

from streamrobust.anomaly.series.scoring import DETAILS
from streamrobust.compiler.jit import Cube, Flags, Floats, Ints, Matrix, inline
from streamrobust.compiler.prefetch import prefetch
from streamrobust.compiler.state import State, scratch

from ..policy import PolicyTable

# A field's *slot* is one more than its column. This slot stands for the categories and the row.
WHOLE_ROW = 0


class Readings(State):
    """The arrays have an entry for each row, sorted by key. `Scores` and `MonitorRows` describe them."""

    keys: Ints = scratch("rows")  # Each row's index among the keys, and among the fleets.
    fleets: Ints = scratch("rows")
    positions: Ints = scratch("rows")
    times: Floats = scratch("rows")
    now: Floats = scratch("rows")
    uptime: Floats = scratch("rows")
    sweep: Ints = scratch("rows")
    step: Floats = scratch("rows")
    planned: Flags = scratch("rows")
    rare: Flags = scratch("rows")  # The row is an alert that names a category.
    scores: Floats = scratch("rows")
    evidence: Floats = scratch("rows")
    values: Matrix = scratch("rows", "fields")
    expected: Matrix = scratch("rows", "fields")
    forecasts: Matrix = scratch("rows", "fields")
    shares: Matrix = scratch("rows", "fields")
    details: Cube = scratch("rows", "fields", DETAILS)
    origin: int
    alert_score: float
    timed: bool
    gathered: bool  # Rows are intervals, and their first field is the count of events.
    has_peers: bool
    table: PolicyTable

    # The row in hand.
    i: int
    key: int
    first: int  # The place of its key's first slot, among records that are laid out by key and slot.
    next_first: int  # This is the same for the next row's key.
    fleet: int
    policy: int
    is_alert: bool
    is_empty: bool  # It is an interval with no event.
    begins_week: bool
    is_seasoned: bool  # Its key has been watched for a whole day, and for many rows.
    age: float  # The seconds for which its key has been watched,
    elapsed: float  # and those of them since the key's last row.


@inline
def fetch_row(rows: Readings, i: int) -> None:
    """Ask for a row that is due soon. The arrays are sorted by key, so it lies far from the one in hand."""
    size = 8 * rows.values.shape[1]
    for numbers in (rows.times, rows.now, rows.uptime, rows.step, rows.scores, rows.evidence):
        prefetch(numbers[i:], 8)
    for counts in (rows.keys, rows.fleets, rows.positions, rows.sweep):
        prefetch(counts[i:], 8)
    prefetch(rows.values[i], size)
    prefetch(rows.forecasts[i], size)
    if rows.timed:
        prefetch(rows.details[i], DETAILS * size)


@inline
def take_row(rows: Readings, i: int, policies: Ints) -> None:
    rows.i, rows.key, rows.fleet, rows.policy = i, rows.keys[i], rows.fleets[i], policies[rows.keys[i]]
    rows.first = rows.key * (1 + rows.values.shape[1])
    rows.is_alert = rows.scores[i] >= rows.alert_score
    rows.is_empty = rows.gathered and rows.values[i, 0] == 0.0


@inline
def detail(rows: Readings, slot: int, which: int) -> float:
    """Return what the seasonal detector found of a field, or 0 where there is no such detector."""
    return float(rows.details[rows.i, slot - 1, which]) if rows.timed and slot != WHOLE_ROW else 0.0


@inline
def may_be_critical(rows: Readings, slot: int, departure: float) -> bool:
    """Tell whether `--direction` lets a departure with this sign count."""
    return slot == WHOLE_ROW or not departure * rows.table.signs[rows.policy, slot - 1] < 0.0


@inline
def is_worth(rows: Readings, slot: int, value: float, expected: float) -> bool:
    """Tell whether a change is as large as `--min-change` asks."""
    table, at = rows.table, (rows.policy, slot - 1)
    return abs(value - expected) >= max(table.min_change[at], table.min_share[at] * abs(expected))
