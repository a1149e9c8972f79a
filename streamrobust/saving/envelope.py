"""The one saved format: a signature, a version, MessagePack of arrays and plain values, and a SHA-256."""

import hashlib
import os
import struct
import tempfile
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from .estimators import Saved, public_class, public_name, refusal
from .versions import FORMAT_VERSION, FormatError, NewerVersionError, check_format

MAX_BYTES = 1 << 30  # of a saved model: the widest that the limits on fields and classes allow is less
_SIGNATURE = b"\x89streamrobust\n"
_HEADER = struct.Struct(f"<{len(_SIGNATURE)}sH")
_DIGEST_BYTES = 32
_ARRAY, _TUPLE, _MODEL, _BIG_INTEGER = range(4)
_DTYPES = ("<f8", "<f4", "<i8", "<i4", "<i2", "|i1", "|u1", "|b1")


def dumps(model: Any) -> bytes:
    """Return one of streamrobust's estimators as bytes, from which it continues bit for bit.

    Raises TypeError for anything else, and for a wrapper around someone else's model: pickle those.
    """
    if not isinstance(model, Saved):
        raise refusal(model)
    return pack(model)


def loads(data: bytes) -> Any:
    """Return the estimator that `dumps` saved. No code is run. Raises FormatError if it is damaged."""
    return _load(data, "the data")


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write `dumps(model)` to a file. If that fails, what the file held before is still there."""
    write_whole(Path(path), dumps(model))


def write_whole(target: Path, data: bytes) -> None:
    """Replace a file in one step, so that it is never seen half written."""
    with tempfile.TemporaryDirectory(
        dir=target.parent.resolve(strict=True), prefix=f".{target.name}."
    ) as folder:
        with (draft := Path(folder, target.name)).open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)


def load(path: str | os.PathLike[str]) -> Any:
    """Read the estimator that `save` wrote. No code is run. Raises FormatError if it is damaged."""
    with Path(path).open("rb") as file:
        return _load(file.read(min(os.fstat(file.fileno()).st_size or MAX_BYTES, MAX_BYTES) + 1), str(path))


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
    try:
        return _decode(body[_HEADER.size :])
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


def _load(data: bytes, what: str) -> Any:
    model = unpack(data, what)
    if not isinstance(model, Saved):
        raise FormatError(f"{what} does not hold a model")
    return model


def _encode(value: Any) -> bytes:
    return msgspec.msgpack.encode(_plain(value))


def _plain(value: Any) -> Any:
    """Rewrite a value in MessagePack's own types, with extensions for the four that it lacks."""
    kind = type(value)
    if kind is int and not -(2**63) <= value < 2**63:
        return msgspec.msgpack.Ext(_BIG_INTEGER, hex(value).encode())
    if value is None or kind in (str, float, int, bool, bytes):
        return value
    if kind is dict:
        return {_plain(key): _plain(item) for key, item in value.items()}
    if kind is list:
        return [_plain(item) for item in value]
    if kind is tuple:
        return msgspec.msgpack.Ext(_TUPLE, _encode(list(value)))
    if kind is np.ndarray and value.dtype.str in _DTYPES:
        return msgspec.msgpack.Ext(_ARRAY, _encode([value.dtype.str, list(value.shape), value.tobytes()]))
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
