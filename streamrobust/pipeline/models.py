"""The models of all keys, and which of them saved state has yet to hear of."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

KeyModel = dict[str, Any]  # All that is kept for one key: each stage's `KeyState`, by the stage's name.


class KeyModels(Mapping[str, KeyModel]):
    """Each key's model, and the keys whose saved parts are out of date."""

    def __init__(self, models: Mapping[str, KeyModel] | None = None) -> None:
        self._models = dict(models or {})
        self._changed: set[str] = set()
        self._stored: set[str] = set()  # a dropped key that was never saved needs no deleting
        self._shared: set[str] = set()

    def __getitem__(self, key: str) -> KeyModel:
        return self._models[key]

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._models))

    def __len__(self) -> int:
        return len(self._models)

    def __contains__(self, key: object) -> bool:
        return key in self._models

    def edit(self, key: str) -> KeyModel:
        """Return a key's model, new if it has none, to be changed."""
        return self.edit_all([key])[0]

    def edit_all(self, keys: list[str]) -> list[KeyModel]:
        models = self._models
        self._changed.update(keys)
        for key in self._shared.intersection(keys) if self._shared else ():
            self._shared.remove(key)
            models[key] = copy.deepcopy(models[key])
        return [models.get(key) or models.setdefault(key, {}) for key in keys]

    def drop(self, key: str) -> None:
        (self._changed.add if key in self._stored else self._changed.discard)(key)
        self._shared.discard(key)
        del self._models[key]

    def add(self, key: str, model: KeyModel) -> None:
        self._models[key] = model

    def restore(self, key: str, model: KeyModel) -> None:
        self._models[key] = model
        self._stored.add(key)

    def hand_over(self, key: str) -> KeyModel | None:
        """Return a model that is about to be saved, or None for one whose part is about to be deleted."""
        (self._stored.add if key in self._models else self._stored.discard)(key)
        return self._models.get(key)

    def take_changed(self) -> list[str]:
        changed, self._changed = sorted(self._changed), set()
        return changed

    def fork(self) -> "KeyModels":
        """Return the same models, each to be copied when it is first edited."""
        fork = KeyModels(self._models)
        fork._shared = set(self._models)
        return fork
