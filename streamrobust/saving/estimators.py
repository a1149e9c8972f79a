"""What an estimator saves, and how it is built again from an export of any version."""

import inspect
from typing import Any, ClassVar, Self

from streamrobust.compiler.state import State

from .versions import FORMAT_VERSION, REPLACED, Export, Migrations, check_format, migrate, versioned


class Saved:
    """An estimator that is its parameters and its `_state`. List it before river's base class.

    One that keeps more extends `_export` and `_restore`. Parameters and exports may hold other estimators.
    Its `_migrations` get its export, with its parameters added under "parameters".
    """

    _migrations: ClassVar[Migrations] = ()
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
        """Undo `_saved`. Pickles name this method."""
        check_format(format_version, "the pickled model")
        saved = migrate(cls, saved | {"parameters": parameters})
        model = cls(**saved.pop("parameters"))
        if REPLACED in saved:
            model._rebuild_from(saved, saved.pop(REPLACED))
            saved = model._export()  # to be checked like any other
        model._restore(saved)
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self)._rebuild, (FORMAT_VERSION, *self._saved())
