"""Rows on their way from the read stages to the models."""

from typing import Any, Self

import msgspec
import numpy as np

from .read.cells import Ints, Labels


def unread() -> Any:
    """Declare a column of a struct. It is empty until something has been read into it."""
    return msgspec.field(default_factory=lambda: np.zeros(0, np.int64))


class Rows(msgspec.Struct, kw_only=True):
    """Rows as columns, which the read stages fill in. A processor adds its own in a subclass.

    Attributes
    ----------
    positions, partition
        The row number or offset of each row, and the partition of a topic in which those count.
    origin
        Which of several merged streams they are from.
    are_as_read
        Whether each is one row of the source, and not made of several.
    keys
        Each row's key. Without a key, all have "".
    times, offsets
        Microseconds since 1970, and the seconds by which each stamp's zone is ahead of UTC. They are empty if
        the stream has no time.
    names, joined, columns
        The numeric fields in the order in which they joined the stream, the row at which each did (0 if in
        an earlier batch), and their values, NaN where missing.
    initialise_from
        For a field that joins with the past of another, that other.
    """

    positions: np.ndarray
    partition: int | None = None
    origin: int = 0
    are_as_read: bool = False
    keys: Labels = msgspec.field(default_factory=Labels.none)
    times: np.ndarray = unread()
    offsets: np.ndarray = unread()
    names: tuple[str, ...] = ()
    joined: list[int] = []
    columns: list[np.ndarray] = []
    initialise_from: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, indices: Ints) -> Self:
        """Return the rows at these indices. `joined` stays true only if they increase."""
        members = {name: _taken(it, indices) for name, it in msgspec.structs.asdict(self).items()}
        return type(self)(**members | {"joined": np.searchsorted(indices, self.joined).tolist()})


def _taken(member: Any, indices: Ints) -> Any:
    match member:
        case np.ndarray() if len(member):
            return member[indices]
        case Labels(codes, texts):
            return Labels(_taken(codes, indices), texts)
        case list():
            return [_taken(column, indices) for column in member]
        case dict():
            return {name: _taken(column, indices) for name, column in member.items()}
    return member
