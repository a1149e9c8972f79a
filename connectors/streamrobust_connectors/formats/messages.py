"""JSON messages into Arrow batches, one message at a time so that a bad one harms no other."""

import json
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from types import NoneType
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from ..names import as_text
from ..protocol import Batch, Reject
from .columns import MAX_COLUMNS, free_name
from .shapes import read_columns

MAX_MESSAGE_BYTES = 4 << 20  # four times Kafka's default limit; also the longest line of a file
MAX_DEPTH = 32  # real events nest a handful of levels
MAX_CELLS = 4_000_000  # of one batch: messages with ever new names would cost rows × rows

Event = dict[str, Any]
Decoder = Callable[[bytes], Event]

_decode_strictly = msgspec.json.Decoder().decode
_ARROW_TYPES = {float: pa.float64(), int: pa.int64(), str: pa.string(), bool: pa.bool_()}
_NESTED = {dict, list, tuple}
_PACKED_FLOAT, _FLOAT_TAG = np.dtype([("tag", "u1"), ("value", ">f8")]), 0xCB


def decode_json(message: bytes) -> Any:
    """Decode JSON, allowing the bare NaN and Infinity that Python writes."""
    try:
        return _decode_strictly(message)
    except msgspec.DecodeError:
        event = json.loads(message.decode())
        msgspec.json.encode(event)  # raises on half a surrogate pair, which is not text
        return event


def decode_messages(
    messages: Sequence[bytes | None], positions: ArrayLike, *, decoder: Decoder | None = None
) -> Iterator[Batch]:
    """Decode messages into batches with dotted column names; nearly always there is just one.

    Parameters
    ----------
    messages
        One event each. None, an oversized message and one that is not an object are rejected.
    positions
        The position of each message in its stream.
    decoder
        Turns a message into a dict, in place of JSON. Whatever it raises rejects that message.

    Examples
    --------
    >>> (batch,) = decode_messages([b'{"pump": {"rpm": 900}}', b"[1]"], [0, 1])
    >>> batch.rows.to_pylist(), batch.rejects
    ([{'pump.rpm': 900}], [Reject(position=1, cause='not a JSON object')])
    """
    at = np.asarray(positions, dtype=np.int64)
    if decoder is None and (batch := _decode_regular(messages, at)):
        yield batch
        return
    events: list[Event] = []
    kept: list[int] = []
    rejects: list[Reject] = []
    names: set[str] = set()
    for message, position in zip(messages, at.tolist(), strict=True):
        try:
            event = flat_event(message, decoder or decode_json)
        except ValueError as error:
            rejects.append(Reject(position, str(error)))
            continue
        events.append(event)
        kept.append(position)
        names.update(event)
        if len(names) * len(events) > MAX_CELLS:
            yield batch_of(events, kept, rejects)
            events, kept, rejects, names = [], [], [], set()
    if events or rejects:
        yield batch_of(events, kept, rejects)


def _decode_regular(messages: Sequence[Any], positions: NDArray[np.int64]) -> Batch | None:
    """Decode messages of much the same shape with no Python code for each good one, or give up."""
    if max(map(len, filter(None, messages)), default=MAX_MESSAGE_BYTES + 1) > MAX_MESSAGE_BYTES:
        return None
    if (found := read_columns(messages, MAX_CELLS)) is None:
        return None
    rejects = []
    for index in found.skipped:
        try:
            flat_event(messages[index], decode_json)
        except ValueError as error:
            rejects.append(Reject(int(positions[index]), str(error)))
        else:
            return None  # good after all, as with a bare NaN
    return _batch(found.values, np.delete(positions, found.skipped), rejects)


def check_message(message: bytes | None) -> bytes:
    if message is None:
        raise ValueError("the message has no value")
    if len(message) > MAX_MESSAGE_BYTES:
        raise ValueError(f"longer than the limit of {MAX_MESSAGE_BYTES:,} bytes")
    return message


def flat_event(message: bytes | None, decoder: Decoder) -> Event:
    message = check_message(message)
    try:
        event = decoder(message)
    except RecursionError:
        raise ValueError(f"nested deeper than the limit of {MAX_DEPTH} levels") from None
    except UnicodeError:
        raise ValueError("not UTF-8 text") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON: {error.msg} (character {error.pos + 1})") from None
    except Exception as error:  # a user's decoder may raise anything
        kind = "not valid JSON" if decoder is decode_json else "the decoder failed"
        raise ValueError(f"{kind}: {error}") from None
    if not isinstance(event, dict):
        raise ValueError("not a JSON object")
    flat: Event = {}
    _flatten(event, "", 1, flat)
    if len(flat) > MAX_COLUMNS:
        raise ValueError(f"more than the limit of {MAX_COLUMNS:,} fields")
    return flat


def _flatten(nest: Any, prefix: str, depth: int, flat: Event) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"nested deeper than the limit of {MAX_DEPTH} levels")
    for name, value in nest.items() if isinstance(nest, dict) else enumerate(nest):
        if type(value) in _NESTED:
            _flatten(value, f"{prefix}{name}.", depth + 1, flat)
        else:
            dotted = f"{prefix}{name}"
            flat[free_name(dotted, flat) if dotted in flat else dotted] = value


def batch_of(events: Sequence[Event], positions: ArrayLike, rejects: list[Reject]) -> Batch:
    """Make a batch of flat events."""
    names = dict.fromkeys(chain.from_iterable(events))
    return _batch({name: [event.get(name) for event in events] for name in names}, positions, rejects)


def _floats(values: Sequence[Any]) -> pa.Array | None:
    """Build a column that holds only floats, several times as fast as by asking each value for its type.

    MessagePack spells a float as a tag and eight bytes, so one pass in C both checks and copies them.
    """
    if not values or type(values[0]) is not float:
        return None
    try:
        packed = msgspec.msgpack.encode(values)
    except (TypeError, ValueError, OverflowError):
        return None
    header = {0xDC: 3, 0xDD: 5}.get(packed[0], 1)  # A short array's length is in its first byte.
    if len(packed) != header + _PACKED_FLOAT.itemsize * len(values):
        return None
    cells = np.frombuffer(packed, _PACKED_FLOAT, offset=header)
    return pa.array(cells["value"].astype(np.float64)) if (cells["tag"] == _FLOAT_TAG).all() else None


def _array(values: Sequence[Any]) -> pa.Array:
    """Build a column. Mixed kinds become text, from which each value can be read back exactly."""
    if (floats := _floats(values)) is not None:
        return floats
    if not (kinds := set(map(type, values)) - {NoneType}):
        return pa.nulls(len(values))
    kind = float if kinds == {int, float} else next(iter(kinds)) if len(kinds) == 1 else None
    if kind in _ARROW_TYPES:
        try:
            return pa.array(values, _ARROW_TYPES[kind])
        except (OverflowError, pa.ArrowInvalid):  # an integer that the type cannot hold exactly
            pass
    return pa.array([as_text(value) for value in values], pa.string())


def _batch(cells: dict[str, list[Any]], positions: ArrayLike, rejects: list[Reject]) -> Batch:
    columns = {name: _array(values) for name, values in cells.items()}
    at = np.asarray(positions, dtype=np.int64)
    no_columns = pa.record_batch({"": pa.nulls(len(at))}).select([])
    return Batch(pa.record_batch(columns) if columns else no_columns, at, rejects)
