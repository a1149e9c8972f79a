"""How far one key's departure stands out from its fleet's routine. Its size counts for no more than that."""

from streamrobust.anomaly.series.magnitude import NOTABLE
from streamrobust.anomaly.series.scoring import BASELINE, SPREAD
from streamrobust.compiler.jit import inline
from streamrobust.compiler.records import Record

from ..incidents.readings import Readings, detail, may_be_critical
from ..incidents.severity import CRITICAL_SIZE, beyond_routine
from .routine import DRIFTING, Routine, note_departure, routine_level, weight_in_fleet

DEVIATIONS, LEVEL_SHARE = 3.0, 0.1  # A *scale* is 3σ plus a tenth of the level.
SCALE_RATE = 0.02  # A key's own is a mean over some fifty rows.
SUSTAINED_RATE = 0.15  # The sustained error is a mean over about a dozen.


class Errors(Record):
    last: float
    before: float
    sustained: float
    scale: float


@inline
def scale_of(deviation: float, level: float) -> float:
    return DEVIATIONS * deviation + LEVEL_SHARE * abs(level)


@inline
def size_in_fleet(
    errors: Errors, routine: Routine, rows: Readings, slot: int, error: float, size: float, teaches: bool
) -> float:
    """Limit a size by the measure in which its error stands out most, and let the routine learn of it."""
    fleet, last, before = rows.fleet, errors.last, errors.before
    errors.last, errors.before = error, last
    lasting = max(0.0, min(error, last, before), -max(error, last, before))
    errors.sustained += SUSTAINED_RATE * (lasting - errors.sustained)
    latest = scale_of(detail(rows, slot, SPREAD), detail(rows, slot, BASELINE))
    # A key's first row after a saved model's last may follow a long gap, which widens that row's spread.
    if 0.0 < latest < 1e300 and (errors.scale or rows.elapsed):
        errors.scale += (SCALE_RATE if errors.scale else 1.0) * (latest - errors.scale)
    scale = errors.scale or min(latest, 1e300)
    weight, relative = weight_in_fleet(routine, fleet, slot, scale), lasting / scale if scale else 0.0
    # These are the first four of the routine's measures.
    departures = weight * abs(error), weight * lasting, weight * errors.sustained, relative
    # The detector's size is small against a range that blips have set.
    size, limited = max(size, relative) if may_be_critical(rows, slot, error) else size, 0.0
    for measure in range(len(departures) if teaches else 0):
        note_departure(routine, fleet, slot, measure, departures[measure])
    for measure in range(len(departures) if size >= NOTABLE else 0):
        if departures[measure] > 0.0:
            level = routine_level(routine, fleet, slot, measure)
            limited = max(limited, _limited(size, departures[measure], level))
    return limited


@inline
def drift_in_fleet(routine: Routine, fleet: int, slot: int, drift: float, teaches: bool) -> float:
    note_departure(routine, fleet, slot, DRIFTING, drift if teaches else 0.0)
    return _limited(drift, drift, routine_level(routine, fleet, slot, DRIFTING)) if drift >= NOTABLE else 0.0


@inline
def _limited(size: float, departure: float, routine: float) -> float:
    return CRITICAL_SIZE * beyond_routine(size / CRITICAL_SIZE, departure, routine)
