"""A pipeline's state as bytes: a head with each stage's `state`, and for each key a part with its model.

The layout changes only if that division does. What a stage keeps has a version of its own.
"""

import zlib
from collections.abc import Sequence
from typing import Any

import msgspec

from streamrobust.saving.envelope import pack, unpack
from streamrobust.saving.migrations import checkpoints as first_layout
from streamrobust.saving.structs import export_struct, restore_struct

from .models import KeyModel
from .stages import KeyStage, Stage

LAYOUT = 2
DAMAGE = (ValueError, TypeError, LookupError, zlib.error, msgspec.ValidationError)


def pack_head(stages: Sequence[Stage]) -> bytes:
    return zlib.compress(pack([LAYOUT, {stage.name: export_struct(stage.state) for stage in stages}]), 1)


def restore_head(head: bytes, stages: Sequence[Stage]) -> None:
    layout, states = unpack(zlib.decompress(head), "its head")
    if layout == 1:
        states = first_layout.head(states)
    elif layout != LAYOUT:
        raise ValueError(f"it has version {layout}, and this release reads up to {LAYOUT}")
    restore_states(states, stages)


def restore_states(states: dict[str, Any], stages: Sequence[Stage]) -> None:
    for stage in stages:
        if stage.name in states:
            stage.state = restore_struct(type(stage.state), states[stage.name])


def pack_part(model: KeyModel) -> bytes:
    return pack([model.learned_to, export_struct(model.states), list(model.fields), model.first_row])


def restore_part(data: bytes, key: str, stages: Sequence[KeyStage[Any]]) -> KeyModel:
    """Take back the states of these stages, and let go of any others."""
    part = unpack(data, f"the model of {key!r}")
    learned_to, saved, fields, first_row = first_layout.part(*part) if len(part) == 2 else part
    states = {it.name: restore_struct(it.KeyState, saved[it.name]) for it in stages if it.name in saved}
    for stage in stages:
        if stage.name in states:
            stage.adopt(states[stage.name])
    return KeyModel(states, tuple(fields), learned_to, restored_to=learned_to, first_row=first_row)
