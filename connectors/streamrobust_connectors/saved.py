"""The connectors' own saved records, as MessagePack maps with a version.

What a processor hands over is kept in them as bytes, and has versions of its own.
"""

from typing import Any, TypeVar

import msgspec

from streamrobust.saving.versions import VERSION, NewerVersionError, migrate, version_of

from .protocol import Processor, StreamError

T = TypeVar("T", bound=msgspec.Struct)


def pack(record: msgspec.Struct) -> bytes:
    return msgspec.msgpack.encode({"version": version_of(type(record))} | msgspec.structs.asdict(record))


def unpack(data: bytes, kind: type[T], place: str) -> T:
    """Open a record of this version or an earlier one. Damage raises ValueError."""
    try:
        saved = msgspec.msgpack.decode(data, type=dict[str, Any])
        return msgspec.convert(up_to_date(kind, saved.pop("version"), saved, place), kind)
    except (KeyError, TypeError, msgspec.DecodeError) as error:
        raise ValueError(str(error)) from None


def up_to_date(kind: type, version: int, saved: dict[str, Any], place: str) -> dict[str, Any]:
    try:
        return migrate(kind, saved | {VERSION: version})
    except NewerVersionError:
        raise StreamError(
            f"{place} has format {version}, and this release reads up to {version_of(kind)}: upgrade"
        ) from None


def plain_settings(processor: Processor) -> dict[str, Any]:
    """Return the settings as they will read once saved, where a tuple is a list."""
    return dict(msgspec.json.decode(msgspec.json.encode(processor.settings())))
