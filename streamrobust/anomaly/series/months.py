"""Days that stand out each month, such as the last: a median of three months' means for each day."""

import math

from streamrobust.compiler.jit import compiled, inline
from streamrobust.compiler.records import Record
from streamrobust.compiler.state import array

from .halves import EMPTY, Halves, from_half, to_half
from .noise import CLIP, least, middle

LAST_DAY = 30  # A month's last day has this index, however long the month is.
SLACK = 2.0  # A reading on such a day may depart by this many times the day's usual mean.


class Months(Record):
    day: float = math.nan  # The open day is counted from 1970.
    count: float
    total: float
    scale: float  # The field strayed this far from its baseline when the day began.
    allowed: float  # The open day may depart by this much.
    departures: Halves = array(LAST_DAY + 1, 3)  # Those that did not stand out are `EMPTY`.


@compiled
def month_and_day(days: float) -> tuple[int, int]:
    """Return the month, with March as 0, and the day's index in it, by the Gregorian calendar's cycles."""
    of_era = (int(days) + 719_468) % 146_097
    century = min(of_era // 36_524, 3)
    of_four_years = (of_era - 36_524 * century) % 1461
    of_year = of_four_years - 365 * min(of_four_years // 365, 3)
    month = (5 * of_year + 2) // 153
    return month, of_year - (153 * month + 2) // 5


@inline
def _place(day: float) -> tuple[int, int]:
    month, index = month_and_day(day)
    return LAST_DAY if month_and_day(day + 1.0)[1] == 0 else index, month % 3


@inline
def _departure(months: Months, index: int, month: int) -> float:
    code = int(months.departures[index, month])
    return 0.0 if code == EMPTY else from_half(code)


@compiled
def _allowance(months: Months, day: float) -> float:
    index = _place(day)[0]
    return SLACK * middle(
        _departure(months, index, 0), _departure(months, index, 1), _departure(months, index, 2)
    )


@inline
def scheduled_part(months: Months, day: float, error: float) -> float:
    """Return the part of a miss that is excused, because two of the last three months had it on this day."""
    return least(error, months.allowed if day == months.day else _allowance(months, day))


@inline
def add_departure(months: Months, day: float, departure: float, scale: float) -> None:
    """Learn how far a reading lay from its baseline, which readings usually miss by about `scale`."""
    if day != months.day:
        _turn(months, day, scale)
    months.count += 1.0
    months.total += departure


@compiled
def _turn(months: Months, day: float, scale: float) -> None:
    if months.count > 0.0 and abs(months.day) < 1e15:
        mean = months.total / months.count
        months.departures[_place(months.day)] = (
            to_half(mean, False) if abs(mean) > CLIP * months.scale else EMPTY
        )
    months.day, months.count, months.total, months.scale = day, 0.0, 0.0, scale
    months.allowed = _allowance(months, day)


@compiled
def start_months(months: Months) -> None:
    months.day, months.count = math.nan, 0.0
    for index in range(LAST_DAY + 1):
        for month in range(3):
            months.departures[index, month] = EMPTY
