"""A pipeline's state as bytes: a head with each stage's `state`, and for each key a part with its model.

The layout changes only if that division does. What a stage keeps has a version of its own.
"""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from streamrobust.saving.envelope import pack, unpack
from streamrobust.saving.migrations.checkpoints import upgraded_head, upgraded_part
from streamrobust.saving.structs import export_struct, restore_struct
from streamrobust.saving.versions import Export

from .models import KeyModel
from .stages import KeyStage, Stage

LAYOUT = 3
NO_KEY = " "  # No key begins with a space, so such names are free for parts that are no key's model.
DAMAGE = (ValueError, TypeError, LookupError, zlib.error, msgspec.ValidationError)


def pack_head(stages: Sequence[Stage]) -> bytes:
    return zlib.compress(pack([LAYOUT, {stage.name: export_struct(stage.state) for stage in stages}]), 1)


def pack_part(model: KeyModel) -> bytes:
    return pack({"states": export_struct(model)})


def unpack_state(
    head: bytes, parts: Iterable[tuple[str, bytes]], settings: Mapping[str, Any]
) -> tuple[Export, Iterator[tuple[str, Export, bool]]]:
    """Return each stage's state, and each key with what `unpack_part` makes of its part."""
    layout, states = unpack(zlib.decompress(head), "its head")
    if not 1 <= layout <= LAYOUT:
        raise ValueError(f"it has version {layout}, and this release reads up to {LAYOUT}")
    states = upgraded_head(layout, states, settings)
    models = ((key, data) for key, data in parts if not key.startswith(NO_KEY))
    return states, ((key, *unpack_part(data, key, states)) for key, data in models)


def unpack_part(data: bytes, key: str, head: Export | None = None) -> tuple[Export, bool]:
    """Return a key's saved model, and whether it had to be migrated, and so should be saved again."""
    part = unpack(data, f"the model of {key!r}")
    return (part, False) if isinstance(part, dict) else (upgraded_part(key, part, head), True)


def restore_states(states: Export, stages: Sequence[Stage]) -> None:
    for stage in stages:
        if stage.name in states:
            stage.state = restore_struct(type(stage.state), states[stage.name])


def restore_model(part: Export, stages: Sequence[KeyStage[Any, Any, Any]]) -> KeyModel:
    """Take back the states of these stages, and let go of any others."""
    states = {}
    for stage in stages:
        if stage.name in part["states"]:
            states[stage.name] = restore_struct(stage.KeyState, part["states"][stage.name])
            stage.adopt(states[stage.name])
    return states
