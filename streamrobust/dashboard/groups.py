"""Incidents gathered by their `group`: one outage, however many keys it touches."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from streamrobust.monitor import Incident

from .ledger import is_open, rank


@dataclass
class Group:
    """The incidents of a group that the page has: its leader first, and then the worst."""

    incidents: list[Incident]

    @property
    def leader(self) -> Incident:
        return self.incidents[0]

    @cached_property
    def is_open(self) -> bool:
        return any(map(is_open, self.incidents))

    @cached_property
    def size(self) -> int:
        """The number of its keys, which may be more than the page has kept."""
        return max(self.widest.members, len({record.key for record in self.incidents}))

    @cached_property
    def widest(self) -> Incident:
        """The record that knows of the most keys, and so has the labels that all of them share."""
        return max(self.incidents, key=lambda record: (record.members, record.row))


def grouped(records: Iterable[Incident]) -> dict[str, Group]:
    """Return each group by its id, in the order of their last records."""
    found: dict[str, list[Incident]] = {}
    for record in records:
        found[record.group] = members = found.pop(record.group, [])
        members.append(record)
    return {id: Group(sorted(its, key=rank, reverse=True) if its[1:] else its) for id, its in found.items()}
