"""JSON messages of much the same shape, decoded into columns with no dict for each message.

The shape becomes a msgspec struct, which decodes about twice as fast as a dict and is kind to the cache.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from operator import length_hint
from typing import Any, NamedTuple

import msgspec

MAX_FIELDS = 2_000  # more are probably sparse, and then columns are mostly empty
MAX_DEPTH = 8
MAX_WIDENINGS = 8  # each decodes the messages before it again

Shape = tuple[tuple[str, "Shape | None"], ...]  # each name, with the shape of the object under it if any

_Scalar = int | float | str | bool | None


class Columns(NamedTuple):
    """The values under each dotted name, and the indices of the messages that are no strict JSON objects."""

    values: dict[str, list[Any]]
    skipped: list[int]


def read_columns(messages: Sequence[Any], max_cells: int) -> Columns | None:
    """Decode the messages, or give up on ones that hold lists, differ too much or exceed `max_cells`.

    Examples
    --------
    >>> read_columns([b'{"pump": {"rpm": 900}}', b"{", b'{"on": true}'], 100)
    Columns(values={'pump.rpm': [900, None], 'on': [None, True]}, skipped=[1])
    """
    shape: Shape = ()
    try:
        for _ in range(MAX_WIDENINGS + 1):
            cells, skipped, misfit = _decode(messages, _decoder(shape))
            if misfit is None:
                values = dict(_columns(cells, shape))
                return Columns(values, skipped) if len(values) == _width(shape) else None
            shape = _widen(shape, misfit, 1)
            if _width(shape) > min(MAX_FIELDS, max_cells // len(messages)):
                break
    except (ValueError, RecursionError):
        pass
    return None


def _decode(messages: Sequence[Any], decode: Callable[[Any], Any]) -> tuple[list[Any], list[int], Any]:
    """Decode into cells up to the first object that does not fit, and return that too."""
    cells: list[Any] = []
    skipped: list[int] = []
    rest = iter(messages)
    while True:
        try:
            return _add_cells(cells, map(decode, rest)), skipped, None
        except (TypeError, ValueError):
            index = len(messages) - length_hint(rest) - 1
        try:
            if isinstance(misfit := msgspec.json.decode(messages[index]), dict):
                return cells, skipped, misfit
        except (TypeError, ValueError):
            pass
        skipped.append(index)


def _widen(shape: Shape, event: dict[str, Any], depth: int) -> Shape:
    wider = dict(shape)
    for name, value in event.items():
        nested = isinstance(value, dict)
        if (
            isinstance(value, list)
            or depth > MAX_DEPTH
            or (name in wider and nested == (wider[name] is None))
        ):
            raise ValueError("irregular nesting")
        wider[name] = _widen(wider.get(name) or (), value, depth + 1) if nested else None
    return tuple(wider.items())


@lru_cache(maxsize=64)
def _decoder(shape: Shape) -> Callable[[Any], Any]:
    return msgspec.json.Decoder(_struct(shape)).decode


def _struct(shape: Shape) -> Any:
    fields: list[Any] = []
    for number, (name, inner) in enumerate(shape):
        kind: Any = _Scalar if inner is None else _struct(inner)
        fields.append(
            (f"f{number}", kind, msgspec.field(name=name, default=None if inner is None else kind()))
        )
    return msgspec.defstruct("Event", fields, forbid_unknown_fields=True, frozen=True, gc=False)


def _add_cells(cells: list[Any], events: Iterable[Any]) -> list[Any]:
    """Add each event's members in turn. It is then freed while it is still in the cache."""
    deque(map(cells.extend, map(msgspec.structs.astuple, events)), maxlen=0)
    return cells


def _columns(cells: list[Any], shape: Shape) -> Iterator[tuple[str, list[Any]]]:
    """Yield each dotted name with its values."""
    for number, (name, inner) in enumerate(shape):
        column = cells[number :: len(shape)]
        if inner is None:
            yield name, column
        else:
            leaves = _columns(_add_cells([], column), inner)
            yield from ((f"{name}.{leaf}", values) for leaf, values in leaves)


def _width(shape: Shape) -> int:
    return sum(1 if inner is None else _width(inner) for _, inner in shape)
