"""Incidents, their groups and missed faults, as the JSON values from which the page makes its cards."""

from streamrobust.monitor import Incident
from streamrobust.monitor.periods import Period

from .backtest import fault_id
from .charts import View
from .dashboard import Dashboard
from .groups import Group, grouped
from .ledger import is_open, latest_and_worst, rank
from .roster import Name

LISTED = 200  # The page lists this many critical groups, and as many warnings.
LISTED_MEMBERS = 200  # It lists this many incidents of one group.


def key_name(dashboard: Dashboard, name: Name) -> View:
    labels = list(dashboard.labels(name.key).items())
    labels = labels if labels and labels[0][1] != name.key else []  # A key of one column speaks for itself.
    return {"key_id": name.id, "key": name.key, "partition": name.partition, "labels": labels}


class Cards:
    """The dashboard's incidents at one moment. Their ends are given in the units of the charts."""

    def __init__(self, dashboard: Dashboard) -> None:
        self.dashboard, self.unit = dashboard, 1e6 if dashboard.timed else 1
        with dashboard.lock:
            self.records, still_open = dashboard.ledger.records(), list(dashboard.ledger.open.values())
            self._last_at = {
                it.id: dashboard.roster.tally["at"].item(dashboard.slot_of(it)) for it in still_open
            }
        self.groups = grouped(self.records)
        self.worst_open = {Name.of(record): record for record in sorted(still_open, key=rank)}

    def leaders(self) -> list[View]:
        """Return a card for each group that is worth listing. Open ones and false pages always are."""
        listed, false = list[Incident](), self.dashboard.backtest.false_pages
        for is_critical in (True, False):
            groups = [group for group in self.groups.values() if group.leader.is_critical == is_critical]
            still_open = sorted((it.leader for it in groups if it.is_open), key=rank)[-LISTED:]
            closed = [it.leader for it in groups if not it.is_open]
            chosen = [*(it for it in closed if it.group in false), *latest_and_worst(closed, LISTED)]
            listed += {record.id: record for record in chosen + still_open}.values()
        return [self.incident(record, whole_group=True) for record in listed]

    def members(self, group: str) -> list[View]:
        incidents = self.groups[group].incidents if group in self.groups else []
        return [self.incident(record) for record in incidents[:LISTED_MEMBERS]]

    def incident(self, record: Incident, *, whole_group: bool = False) -> View:
        """Describe an incident. An open one goes on to its key's last row, and a silence with the stream."""
        start = record.start / self.unit
        end = start if record.end is None else record.end / self.unit
        if is_open(record):
            end = max(end, self.dashboard.latest_at if record.lacks_rows else self._last_at[record.id])
        group = self.groups.get(record.group) or Group([record])
        return {
            **key_name(self.dashboard, Name.of(record)),
            **{name: getattr(record, name) for name in ("id", "group", "start_row", "alerts", "peak_score")},
            "magnitude": record.magnitude,
            "kind": "silent" if record.lacks_rows else record.kind,
            "fields": [] if record.lacks_rows else record.fields,
            "start": start,
            "end": end,
            "open": is_open(record),
            "group_open": group.is_open if whole_group else is_open(record),
            "critical": record.is_critical,
            "members": group.size,
            "shared": list(group.widest.shared.items()),
            "false": record.group in self.dashboard.backtest.false_pages,
        }

    def missed(self, fault: Period) -> View:
        """Describe a missed fault. One of several keys is shown on the key that scored highest in it."""
        roster, start, end = self.dashboard.roster, fault.start / self.unit, fault.end / self.unit

        def peak(slot: int) -> float:
            return self.dashboard.history.peak_between(slot, start, end)

        covered = (slot for slot in roster.slots.values() if fault.covers(roster.names[slot].key))
        slot = roster.slots.get(fault.key_text)
        slot = max(covered, key=peak, default=None) if slot is None else slot
        name = Name(fault.key_text) if slot is None else roster.names[slot]
        others = {"critical": False, "open": False, "fields": [], "members": 1, "shared": []}
        return {
            **key_name(self.dashboard, name),
            **others,
            "id": fault_id(fault, name.key),
            "kind": "missed",
            "start": start,
            "end": round(end, 3),  # A day ends at midnight, and not a microsecond before.
            "scope": None if name.key == fault.key_text else fault.key_text or "*",
        }
