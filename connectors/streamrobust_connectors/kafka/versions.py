"""The connector's own saved records: MessagePack maps with a `version`, and a chain of migrations.

What a processor hands over is kept as bytes, and has versions of its own.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import msgspec

from ..protocol import StreamError

Migration = Callable[[dict[str, Any]], dict[str, Any]]
T = TypeVar("T", bound=msgspec.Struct)


def encode(record: msgspec.Struct, migrations: Sequence[Migration]) -> bytes:
    """Save a record. Its version is one more than the number of migrations that lead to it."""
    return msgspec.msgpack.encode({"version": len(migrations) + 1} | msgspec.structs.asdict(record))


def decode(data: bytes, kind: type[T], migrations: Sequence[Migration], place: str) -> T:
    """Open a record of this version or an earlier one. Damage raises ValueError."""
    try:
        saved = msgspec.msgpack.decode(data, type=dict[str, Any])
        version, newest = saved.pop("version"), len(migrations) + 1
        if version not in range(1, newest + 1):
            raise StreamError(f"{place} has format {version}, and this release reads up to {newest}: upgrade")
        for migrate in migrations[version - 1 :]:
            saved = migrate(saved)
        return msgspec.convert(saved, kind)
    except (KeyError, TypeError, msgspec.DecodeError) as error:
        raise ValueError(str(error)) from None
