"""The one saved format: a signature, a version, MessagePack of arrays and plain values, and a SHA-256.

A model of many keys is a series of such envelopes, so that neither the limit nor the memory of encoding is
that of all keys together.
"""

import hashlib
import io
import os
import struct
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np

from .estimators import Saved, public_class, public_name, refusal
from .versions import FORMAT_VERSION, FormatError, NewerVersionError, check_format

MAX_BYTES = 1 << 30  # of an envelope: the widest that the limits on fields and classes allow is less
_SIGNATURE = b"\x89streamrobust\n"
_HEADER = struct.Struct(f"<{len(_SIGNATURE)}sH")
_SECTIONS = b"\xc1"  # follows the header in a model of many keys. No MessagePack starts with it.
_LENGTH_BYTES, _DIGEST_BYTES = 4, 32
_ARRAY, _TUPLE, _MODEL, _BIG_INTEGER = range(4)
_DTYPES = ("<f8", "<f4", "<i8", "<i4", "<i2", "|i1", "|u1", "|b1")
_NAMES = {np.dtype(name): name for name in _DTYPES}


def dumps(model: Any) -> bytes:
    """Return one of streamrobust's estimators as bytes, from which it continues bit for bit.

    Raises TypeError for anything else, and for a wrapper around someone else's model: pickle those.
    """
    return b"".join(_pieces(model))


def loads(data: bytes) -> Any:
    """Return the estimator that `dumps` saved. No code is run. Raises FormatError if it is damaged."""
    return _load(io.BytesIO(data), "the data")


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write `dumps(model)` to a file. If that fails, what the file held before is still there."""
    write_whole(Path(path), _pieces(model))


def write_whole(target: Path, data: bytes | Iterable[bytes]) -> None:
    """Replace a file in one step, so that it is never seen half written."""
    with tempfile.TemporaryDirectory(
        dir=target.parent.resolve(strict=True), prefix=f".{target.name}."
    ) as folder:
        with (draft := Path(folder, target.name)).open("wb") as file:
            file.writelines([data] if isinstance(data, bytes) else data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)


def load(path: str | os.PathLike[str]) -> Any:
    """Read the estimator that `save` wrote. No code is run. Raises FormatError if it is damaged."""
    with Path(path).open("rb") as file:
        return _load(file, str(path))


def pack(value: Any) -> bytes:
    """Save any tree of dicts, lists, tuples, plain values, arrays and estimators."""
    body = _HEADER.pack(_SIGNATURE, FORMAT_VERSION) + _encode(value)
    if len(body) + _DIGEST_BYTES > MAX_BYTES:
        raise ValueError(f"the model is over the limit of {MAX_BYTES:,} bytes")
    return body + hashlib.sha256(body).digest()


def unpack(data: bytes, what: str) -> Any:
    """Undo `pack`. Errors call the data `what`."""
    if len(data) > MAX_BYTES:
        raise FormatError(f"{what} is over the limit of {MAX_BYTES:,} bytes")
    if not data or not _SIGNATURE.startswith(bytes(data[: len(_SIGNATURE)])):
        raise FormatError(f"{what} was not saved by streamrobust")
    if len(data) < _HEADER.size + _DIGEST_BYTES:
        raise FormatError(f"{what} is damaged: it is cut short")
    check_format(_HEADER.unpack_from(data)[1], what)
    body = memoryview(data)[:-_DIGEST_BYTES]
    if hashlib.sha256(body).digest() != data[-_DIGEST_BYTES:]:
        raise FormatError(f"{what} is damaged: its checksum does not match, so it was cut short or altered")
    with _explained(what):
        return _decode(body[_HEADER.size :])


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except NewerVersionError as error:
        raise NewerVersionError(f"cannot open {what}: {error}") from None
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        MemoryError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise FormatError(f"{what} is damaged: {type(error).__name__}: {error}") from None


def _pieces(model: Any) -> Iterator[bytes]:
    """Yield a model's bytes. One of many keys has a section without them, and then one for each."""
    if not isinstance(model, Saved):
        raise refusal(model)
    if not model._by_key:
        yield pack(model)
        return
    parameters, saved = model._saved()
    by_key = parameters.pop(model._by_key)
    yield _HEADER.pack(_SIGNATURE, FORMAT_VERSION) + _SECTIONS
    for section in map(pack, chain([[public_name(model), parameters, saved, len(by_key)]], by_key.items())):
        yield len(section).to_bytes(_LENGTH_BYTES, "little") + section


def _load(file: BinaryIO, what: str) -> Any:
    start = file.read(_HEADER.size + len(_SECTIONS))
    if start.startswith(_SIGNATURE) and start[_HEADER.size :] == _SECTIONS:
        check_format(_HEADER.unpack_from(start)[1], what)
        return _load_sections(file, what)
    model = unpack(start + _read(file, MAX_BYTES), what)
    if not isinstance(model, Saved):
        raise FormatError(f"{what} does not hold a model")
    return model


def _load_sections(file: BinaryIO, what: str) -> Any:
    def section() -> Any:
        length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        if not length or len(data := _read(file, min(length, MAX_BYTES))) < length:
            raise FormatError(f"{what} is damaged: it is cut short")
        return unpack(data, what)

    match section():
        case [str(name), dict(parameters), dict(saved), int(count)]:
            pairs = [section() for _ in range(count)]
            with _explained(what):
                kind = public_class(name)
                return kind._rebuild(FORMAT_VERSION, parameters | {str(kind._by_key): dict(pairs)}, saved)
    raise FormatError(f"{what} does not hold a model")


def _read(file: BinaryIO, most: int) -> bytes:
    """Read in blocks, since one call would set aside the most at once."""
    blocks = []
    while most and (block := file.read(min(most, 1 << 24))):
        blocks.append(block)
        most -= len(block)
    return b"".join(blocks)


def _encode(value: Any) -> bytes:
    return msgspec.msgpack.encode(_plain(value))


def _plain(value: Any) -> Any:
    """Rewrite a value in MessagePack's own types, with extensions for the four that it lacks."""
    kind = type(value)
    if kind is np.ndarray and (name := _NAMES.get(value.dtype)):
        return msgspec.msgpack.Ext(_ARRAY, msgspec.msgpack.encode([name, value.shape, value.tobytes()]))
    if kind is int and not -(2**63) <= value < 2**63:
        return msgspec.msgpack.Ext(_BIG_INTEGER, hex(value).encode())
    if value is None or kind in (str, float, int, bool, bytes):
        return value
    if kind is dict:
        return {key if type(key) is str else _plain(key): _plain(item) for key, item in value.items()}
    if kind is list:
        return [_plain(item) for item in value]
    if kind is tuple:
        return msgspec.msgpack.Ext(_TUPLE, _encode(list(value)))
    if isinstance(value, np.bool_ | np.integer | np.floating | np.str_):
        return _plain(value.item())
    if isinstance(value, Saved):
        return msgspec.msgpack.Ext(_MODEL, _encode([public_name(value), *value._saved()]))
    raise refusal(value)


def _decode(data: memoryview) -> Any:
    return msgspec.msgpack.decode(data, ext_hook=_extension)


def _extension(code: int, data: memoryview) -> Any:
    if code == _BIG_INTEGER:
        return int(bytes(data), 16)
    if code == _TUPLE:
        return tuple(_decode(data))
    if code == _ARRAY:
        dtype, shape, content = _decode(data)
        return np.frombuffer(content, _DTYPES[_DTYPES.index(dtype)]).reshape(shape).copy()
    if code == _MODEL:
        name, parameters, saved = _decode(data)
        return public_class(name)._rebuild(FORMAT_VERSION, parameters, saved)
    raise ValueError(f"unknown extension {code}")
