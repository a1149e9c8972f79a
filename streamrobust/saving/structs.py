"""msgspec structs as exports, which `pack` can save. Each struct in a tree has its own version."""

import functools
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from streamrobust.compiler.packed import Packed
from streamrobust.compiler.state import State

from .versions import migrate, versioned

T = TypeVar("T")

_PLAIN = {str, bytes, int, float, bool, type(None)}
_type_info: Any = functools.cache(inspect.type_info)


def export_struct(value: Any) -> Any:
    """Rewrite the structs and states in a tree as dicts. Arrays and estimators stay as they are."""
    if isinstance(value, msgspec.Struct):
        return versioned(type(value), export_struct(msgspec.structs.asdict(value)))
    if isinstance(value, Packed):
        return value.view().export()
    if isinstance(value, State):
        return value.export()
    if isinstance(value, dict):
        return {key: it if type(it) in _PLAIN else export_struct(it) for key, it in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(export_struct, value))
    return value


def restore_struct(kind: type[T], saved: Any) -> T:
    """Undo `export_struct`, migrating each struct and checking types. A state is built from no arguments."""
    return msgspec.convert(_migrated(_type_info(kind), saved), kind)


def _migrated(kind: inspect.Type, saved: Any) -> Any:
    match kind, saved:
        case inspect.StructType(), dict():
            saved = migrate(kind.cls, saved)
            known = [field for field in kind.fields if field.name in saved]
            return {field.encode_name: _migrated(field.type, saved[field.name]) for field in known}
        case inspect.CustomType(), dict() if issubclass(kind.cls, Packed):
            return kind.cls(_migrated(inspect.CustomType(kind.cls.item), saved))
        case inspect.CustomType(), dict() if issubclass(kind.cls, State):
            state = kind.cls()
            state.restore(saved)
            return state
        case inspect.DictType(), dict():
            return {key: _migrated(kind.value_type, item) for key, item in saved.items()}
        case inspect.CollectionType(), list() | tuple():
            return [_migrated(kind.item_type, item) for item in saved]
        case inspect.TupleType(), list() | tuple():
            return [_migrated(*pair) for pair in zip(kind.item_types, saved, strict=True)]
        case inspect.UnionType(), _:
            for choice in kind.types:  # msgspec allows only one choice that is a dict, and one a list
                saved = _migrated(choice, saved)
    return saved
