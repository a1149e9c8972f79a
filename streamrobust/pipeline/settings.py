"""A processor's settings are the parameters of its `__init__`, each annotated with its kind.

*Identity* says what a model is, and saved state is refused if it differs. *Model* settings say which fields
there are: they may change, and what was learned of the other fields is kept. *Policy* may change freely.
"""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Annotated, Any, TypeVar, get_type_hints

from streamrobust_connectors.names import as_text
from streamrobust_connectors.protocol import ADJUSTABLE

from .durations import Duration, parse_duration, spell_duration

T = TypeVar("T")
IDENTITY, MODEL, POLICY = "identity", "model", "policy"


def texts(value: Any) -> list[str]:
    """Take one value, several or none as a list of texts."""
    if value is None:
        return []
    return [str(as_text(item)) for item in ([value] if isinstance(value, str | float | int) else value)]


def _joined(names: Any) -> str | None:
    return ",".join(texts(names)) or None


def _plain_length(length: Duration | None) -> str | float | None:
    return length.total_seconds() if isinstance(length, timedelta) else length


def _spelt_length(length: Duration | None) -> str | None:
    return None if length is None else spell_duration(parse_duration("every", length))


Identity = Annotated[T, IDENTITY]
Model = Annotated[T, MODEL]
Policy = Annotated[T, POLICY]

# A function in an annotation gives the setting the one form in which it is saved and compared.
Names = Annotated[str | Sequence[str] | None, texts]
NamesIfAny = Annotated[Names, lambda names: names or None]
File = Annotated[str | os.PathLike[str] | None, lambda path: path and os.fspath(path)]
Values = Annotated[Sequence[str | float], texts]
Value = Annotated[str | float | None, as_text]
Length = Annotated[Duration, _plain_length]
Allowance = Annotated[Duration | None, _plain_length]
Interval = Annotated[Duration | None, _spelt_length]
Key = Annotated[str | Sequence[str] | None, _joined]


def declared(processor: str, init: Callable[..., None], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings among the arguments of `init`, as `Processor.settings` gives them."""
    settings: dict[str, Any] = {"processor": processor}
    for name, marks in _marks(init).items():
        settings[name] = arguments[name]
        for convert in filter(callable, marks):
            settings[name] = convert(settings[name])
    return settings | {ADJUSTABLE: of_kind(init, MODEL) + of_kind(init, POLICY)}


def of_kind(init: Callable[..., None], kind: str) -> list[str]:
    return [name for name, marks in _marks(init).items() if kind in marks]


@functools.cache
def _marks(init: Callable[..., None]) -> dict[str, tuple[Any, ...]]:
    hints = get_type_hints(init, include_extras=True)
    marks = {name: getattr(hint, "__metadata__", ()) for name, hint in hints.items()}
    return {name: found for name, found in marks.items() if {IDENTITY, MODEL, POLICY} & set(found)}
