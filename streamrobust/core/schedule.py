"""When to do costly work again: often after a start or a change, and ever more rarely while all is calm."""

from streamrobust.compiler.jit import inline
from streamrobust.compiler.state import State, setting


class Schedule(State):
    """Each wait is `growth` times the time since the last restart, from `shortest` to `longest` events."""

    growth: float = setting()
    longest: int = setting()
    shortest: int = 1
    start: int
    next: int


@inline
def is_due(schedule: Schedule, now: int) -> bool:
    """Say whether the work is due, and if so plan the next time."""
    if now < schedule.next:
        return False
    wait = int(schedule.growth * (now - schedule.start))
    schedule.next = now + max(schedule.shortest, min(wait, schedule.longest))
    return True


@inline
def restart(schedule: Schedule, now: int, shortest: int) -> None:
    """Start again from short waits, without putting off work that is nearly due."""
    schedule.start, schedule.shortest = now, shortest
    schedule.next = min(schedule.next, now + shortest)
