"""One page for one outage: the critical incidents that belong together are a *group*.

An incident that turns critical waits until every key has had its turn, so that the worst leads. It joins a
group that

- began just now, or has a key whose fault of the same cause started when its own did (*together*),
- has lately gained a key with the same cause (*rolling*), or
- is its own key's second of late with the same cause (*flapping*). So a fault that comes back pages once
  more, and after that no more until it has stayed away.

A *cause* is the leading field and the way that it went.
"""

import math

import msgspec
from msgspec.structs import replace

from ..incidents.life_cycle import IncidentUpdate, Moment
from ..incidents.record import Incident, Kind
from ..incidents.severity import severity

# Each wait is so many steps, but no less and no more than these seconds, unless one step is longer.
STEPS = 5
TOGETHER = 120.0, 1800.0
ROLLING = 300.0, 1800.0
FLAPPING = 1800.0, 1800.0


class Group(msgspec.Struct):
    """Times are in seconds. `members` has, for each key and cause, when it was last at fault."""

    id: str
    origin: int
    began: float
    shared: dict[str, str]
    members: dict[str, dict[str, float]] = {}
    causes: dict[str, float] = {}  # When each last brought in a key.
    starts: dict[str, float] = {}  # When the first incident with each cause started.
    is_repeat: bool = False
    open: int = 0
    active: float = 0.0  # When any member was last at fault.


class Paged(msgspec.Struct):
    group: str
    kind: Kind
    cause: str


class GroupsState(msgspec.Struct):
    groups: dict[str, Group] = {}
    paged: dict[str, Paged] = {}  # These are the open critical incidents, by id,
    waiting: dict[str, Incident] = {}  # and these have just turned critical.


class Groups:
    """Gives each update its severity and its group. `factor` multiplies the sensitivity, for a backtest."""

    def __init__(self, state: GroupsState, factor: float = 1.0) -> None:
        self.state, self._factor = state, factor

    def take(self, update: IncidentUpdate, at: Moment) -> list[Incident]:
        """Return the records that an update gives at once."""
        record, state = update.record, self.state
        if record.status == "closed":
            earlier = self.group_waiting(at) if record.id in state.waiting else []
            closed = self.stamped(record)
            if paged := state.paged.pop(record.id, None):
                self._leave(state.groups[paged.group], record, paged.cause, at)
            return [*earlier, closed]
        if record.id not in state.paged and severity(record.magnitude * self._factor) == "critical":
            is_untold = (first := state.waiting.get(record.id)) and first.status == "open"
            state.waiting[record.id] = (
                replace(record, status="open", end=None, end_row=None) if is_untold else record
            )
            return []
        return [self.stamped(record)] if update.is_reported else []

    def group_waiting(self, at: Moment) -> list[Incident]:
        """Put the waiting incidents in their groups, the worst first, and return their records."""
        state = self.state
        waiting = sorted(state.waiting.values(), key=lambda it: -it.magnitude)
        state.waiting = {}
        for record in waiting:
            time, cause = at.time if record.time is None else record.time / 1e6, _cause(record)
            group = self._group_for(record, cause, time, at)
            group.starts.setdefault(cause, _start(record))
            if record.key not in group.members:
                group.causes[cause] = time
            group.members.setdefault(record.key, {})[cause] = time
            group.shared = dict(sorted(group.shared.items() & (record.tags | record.labels).items()))
            group.open, group.active = group.open + 1, max(group.active, time)
            state.paged[record.id] = Paged(group.id, record.kind, cause)
        return [replace(self.stamped(record), row=at.row) for record in waiting]

    def stamped(self, record: Incident) -> Incident:
        """Return a record with the severity and the group that its incident has."""
        if not (paged := self.state.paged.get(record.id)):
            return record
        group = self.state.groups[paged.group]
        shared = group.shared if len(group.members) > 1 else {}
        facts = {"group": group.id, "members": len(group.members), "shared": shared}
        return replace(record, severity="critical", first_kind=paged.kind, **facts)

    def _group_for(self, record: Incident, cause: str, time: float, at: Moment) -> Group:
        together, rolling, flapping = (_wait(bounds, at.step) for bounds in (TOGETHER, ROLLING, FLAPPING))
        groups, start = self.state.groups, _start(record)
        own = [group for group in reversed(groups.values()) if group.origin == at.origin]

        def is_within(wait: float, moment: float, other: float | None) -> bool:
            return other is not None and abs(moment - other) <= wait

        for group in own:
            is_together = is_within(together, time, group.began) or is_within(
                together, start, group.starts.get(cause)
            )
            if is_together or is_within(rolling, time, group.causes.get(cause)):
                return group
        earlier = [it for it in own if is_within(flapping, time, it.members.get(record.key, {}).get(cause))]
        if earlier and earlier[0].is_repeat:
            return earlier[0]
        for over in [it for it in own if not it.open and not is_within(flapping, time, it.active)]:
            del groups[over.id]
        labels = record.tags | record.labels
        # A silence is noticed late, so what turns critical just then is another fault.
        began = start if record.kind in ("missing", "stuck") and start == start else time
        groups[record.id] = Group(record.id, at.origin, began, labels, is_repeat=bool(earlier), active=time)
        return groups[record.id]

    def _leave(self, group: Group, record: Incident, cause: str, at: Moment) -> None:
        end = record.end / 1e6 if record.time is not None and record.end else group.members[record.key][cause]
        group.members[record.key][cause] = max(group.members[record.key][cause], end)
        group.open, group.active = group.open - 1, max(group.active, end)


def _start(record: Incident) -> float:
    return record.start / 1e6 if record.time is not None else math.nan


def _cause(record: Incident) -> str:
    lead = record.fields[0]
    if lead.value is None or lead.expected is None:
        return f"{lead.field} {record.kind}"
    return f"{lead.field} {'up' if lead.value > lead.expected else 'down'}"


def _wait(bounds: tuple[float, float], step: float) -> float:
    return max(step, bounds[0], min(STEPS * step, bounds[1]))
