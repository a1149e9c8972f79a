"""What an estimator saves, and how it is built again from an export of any version."""

import functools
import importlib
import inspect
import sys
from pathlib import Path
from typing import Any, ClassVar, Self, cast

from streamrobust import _unpickle
from streamrobust.compiler.state import State

from .versions import FORMAT_VERSION, REPLACED, Export, Migrations, check_format, migrate, versioned


class Saved:
    """An estimator that is its parameters and its `_state`. List it before river's base class.

    One that keeps more extends `_export` and `_restore`. Parameters and exports may hold other estimators.
    Its `_migrations` get its export, with its parameters added under "parameters".
    """

    _migrations: ClassVar[Migrations] = ()
    _settable: ClassVar[tuple[str, ...]] = ()  # the parameters that are read at each use
    _by_key: ClassVar[str | None] = None  # a parameter with a model for each key, which may be very large
    _state: Any

    def _export(self) -> Export:
        state = getattr(self, "_state", None)
        return state.export() if isinstance(state, State) else {}

    def _restore(self, saved: Export) -> None:
        """Take back an `_export`, on an estimator just built from its parameters."""
        if isinstance(getattr(self, "_state", None), State):
            self._state.restore(saved)

    def _rebuild_from(self, old: Export, version: int) -> None:
        """Take over what a `replaced` method had learned, from the export of its last version."""
        raise NotImplementedError

    def _parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def _saved(self) -> tuple[dict[str, Any], Export]:
        return self._parameters(), versioned(type(self), self._export())

    @classmethod
    def _rebuild(cls, format_version: int, parameters: dict[str, Any], saved: Export) -> Self:
        """Undo `_saved`. Pickles of 0.2.0 name this method."""
        check_format(format_version, "the pickled model")
        saved = migrate(cls, saved | {"parameters": parameters})
        model = cls(**saved.pop("parameters"))
        if REPLACED in saved:
            model._rebuild_from(saved, saved.pop(REPLACED))
            saved = model._export()  # to be checked like any other
        model._restore(saved)
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        """Save a user's subclass as the estimator that it extends, with the attributes that it adds."""
        kind = _extended(type(self))
        if kind is type(self):
            return _unpickle, (public_name(self), FORMAT_VERSION, *self._saved())
        plain: Saved = object.__new__(kind)
        vars(plain).update(vars(self))
        ours = vars(kind(**plain._parameters()))
        return (
            _as_subclass,
            (plain, type(self)),
            {name: it for name, it in vars(self).items() if name not in ours},
        )

    def __setattr__(self, name: str, value: Any) -> None:
        """Refuse to change a parameter that has been built into the state, where that would do nothing."""
        if (
            name in _fixed(cast(type, type(self)))
            and vars(self).get(name, value) is not value
            and vars(self)[name] != value
        ):
            raise AttributeError(
                f"{name} is fixed once a model is built: use clone({{{name!r}: ...}}) for a new one"
            )
        object.__setattr__(self, name, value)


def _extended(kind: type) -> Any:
    """Return the class of ours that a user's subclass extends, or one of ours as it is."""
    return next(it for it in kind.__mro__ if it.__module__.startswith("streamrobust."))


@functools.cache
def _fixed(kind: Any) -> frozenset[str]:
    return frozenset(inspect.signature(_extended(kind)).parameters) - set(kind._settable)


def _as_subclass(model: Saved, kind: type[Saved]) -> Saved:
    """Pickles name this function."""
    model.__class__ = kind
    return model


def refusal(value: Any) -> TypeError:
    kind = type(value)
    return TypeError(f"cannot save {kind.__module__}.{kind.__qualname__} in this format; use pickle instead")


def public_name(model: Saved) -> str:
    """Name a class as users import it, since the file that defines it may move."""
    kind = type(model)
    package = sys.modules.get(".".join(kind.__module__.split(".")[:2]))
    if not kind.__module__.startswith("streamrobust.") or getattr(package, kind.__name__, None) is not kind:
        raise refusal(model)
    return f"{kind.__module__.split('.')[1]}.{kind.__name__}"


def public_class(name: str) -> type[Saved]:
    package, _, kind = name.partition(".")
    folder = Path(__file__).parents[1] / package
    if package.isidentifier() and (folder / "__init__.py").exists():
        found = getattr(importlib.import_module(f"streamrobust.{package}"), kind, None)
        if isinstance(found, type) and issubclass(found, Saved):
            return found
    raise ValueError(f"this release has no {name}")
