"""How far a stream's time has come, by its rows' own stamps, of which a few may be wrong."""

from streamrobust.compiler.jit import Floats, kernel
from streamrobust.compiler.state import State

FEWEST_WITNESSES, MOST_WITNESSES = 2, 100  # rows on end that confirm a leap


class StreamTime(State):
    """The latest time that can be trusted. It never goes back."""

    now: float = -1e300
    witnesses: int  # rows on end beyond `now + step`
    earliest: float  # of those
    period: float  # the number of the period that `now` is in
    rows: int  # in that period
    rows_before: int  # in the one before


@kernel
def follow_time(time: StreamTime, stamps: Floats, step: float, period: float, found: Floats) -> None:
    """Give the stream's time after each row.

    A stamp up to `step` ahead is trusted. A leap takes as many rows on end as a `period` has lately had, so
    one wrong stamp moves nothing, nor does one sender among many whose clock is wrong.
    """
    for i in range(len(stamps)):
        if stamps[i] > time.now + step:
            time.earliest = min(time.earliest, stamps[i]) if time.witnesses else stamps[i]
            time.witnesses += 1
            if time.witnesses >= min(max(time.rows, time.rows_before, FEWEST_WITNESSES), MOST_WITNESSES):
                time.now, time.earliest, time.witnesses = time.earliest, stamps[i], 1
        if stamps[i] <= time.now + step:
            time.now, time.witnesses = max(time.now, stamps[i]), 0
            time.rows += 1
        if time.now >= (time.period + 1) * period or time.now < time.period * period:
            time.period, time.rows_before, time.rows = time.now // period, time.rows, 0
        found[i] = time.now
