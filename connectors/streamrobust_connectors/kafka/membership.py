"""A worker's place in its group."""

from collections.abc import Callable, Collection
from contextlib import suppress

from .client import Assignment, Commit
from .connection import Connection
from .errors import RetriableError

OFFSET_ATTEMPTS = 6  # each waits some seconds for a dead worker's transaction to time out


class Reassigned(Exception):
    """The group has rebalanced, or the worker was told to stop in the middle of a restore."""


class Membership:
    """Joins a group, and stays in it through whatever a worker waits for."""

    assignment: Assignment

    def __init__(self, connection: Connection, group: str) -> None:
        self._connection = connection
        self._member = connection.member(group)

    def join(self) -> bool:
        """Wait for an assignment. Return False if told to stop."""
        while not self._connection.stopped():
            if assignment := self._member.poll():
                self.assignment = assignment
                return True
            self._connection.probe()
        return False

    def keep_alive(self, before_rebalance: Callable[[], None] | None = None) -> None:
        if self._member.poll(before_rebalance) is not self.assignment:
            raise Reassigned
        self._connection.probe()

    def keep_waiting(self) -> None:
        if self._connection.stopped():
            raise Reassigned
        self.keep_alive()

    def committed(self, partitions: Collection[int]) -> dict[int, Commit]:
        if not partitions:
            return {}
        for _ in range(OFFSET_ATTEMPTS - 1):
            with suppress(RetriableError):
                return self._member.committed(partitions)
            self.keep_waiting()
        return self._member.committed(partitions)
