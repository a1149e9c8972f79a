"""Pages set against the faults that are known: which faults they caught, and which pages were false."""

import bisect
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from .incidents.record import Incident, pages
from .periods import Period

BEFORE, AFTER = 5, 10  # A page catches a fault from 5 of its key's steps before it to 10 after.


class Outcome(NamedTuple):
    """How one sensitivity did. `delay` is the median, in the unit of the faults' times, or NaN."""

    sensitivity: float
    pages: list[Incident]
    caught: int
    missed: list[Period]
    false_pages: list[Incident]
    delay: float


def judge(
    sensitivity: float,
    records: Iterable[Incident],
    faults: Sequence[Period],
    steps: Mapping[str, float],
    lag: int = 0,
) -> Outcome:
    """Match records with faults. A page catches a fault if any member of its group turned critical in it.

    `steps` has the usual distance between each key's rows. A record is sent `lag` after its time.
    """
    first: dict[str, Incident] = {}
    for record in records:
        if record.is_critical:
            first.setdefault(record.id, record)

    def sent(record: Incident) -> int:
        return record.row if record.time is None else record.time + lag

    def catches(record: Incident, fault: Period) -> bool:
        step = steps.get(record.key, 0)
        return (
            fault.covers(record.key)
            and fault.start - BEFORE * step <= sent(record) <= fault.end + AFTER * step
        )

    critical, longest = sorted(first.values(), key=sent), max(steps.values(), default=0)
    true_groups, delays, missed = set[str](), [], []
    for fault in faults:
        start = bisect.bisect_left(critical, fault.start - BEFORE * longest, key=sent)
        stop = bisect.bisect_right(critical, fault.end + AFTER * longest, key=sent)
        if hits := [record for record in critical[start:stop] if catches(record, fault)]:
            true_groups.update(record.group for record in hits)
            delays.append(max(sent(hits[0]) - fault.start, 0))
        else:
            missed.append(fault)
    paged = pages(first.values())
    false = [page for page in paged if page.group not in true_groups]
    return Outcome(sensitivity, paged, len(delays), missed, false, statistics.median(delays or [math.nan]))
