"""From an event's names to their slots, through a cache by the names' hashes."""

from typing import TYPE_CHECKING

from streamrobust.compiler.dicts import Dict, look_up
from streamrobust.compiler.jit import Ints, inline
from streamrobust.compiler.prefetch import prefetch

if TYPE_CHECKING:
    from .fields import Fields

WAYS = 4  # entries in a bucket of the cache
_SLOT_BITS = 20  # of a cache entry hold 1 + the slot. The other 44 are those of the name's hash.
_SLOT = (1 << _SLOT_BITS) - 1


@inline
def has_same_slots(fields: "Fields") -> bool:
    """Say whether the last event's `slots` fit this one's names, as they do in most streams."""
    for i in range(fields.count):
        slot, code = fields.slots[i], fields.hashes[i]
        if not (0 <= slot < len(fields.cached_hashes) and code != 0 and fields.cached_hashes[slot] == code):
            return False
    return True


@inline
def _bucket(fields: "Fields", code: int) -> Ints:
    return fields.cache[((code & _SLOT) * len(fields.cache)) >> _SLOT_BITS]


@inline
def find_slots(fields: "Fields", x: Dict, slot_of: Dict) -> int:
    """Fill `slots` and `fresh` from the `hashes`, and count the new names.

    A look-up in a large dict waits for memory four times in a row. So slots are cached by hash, and an
    event's buckets are all fetched at once. A new name passes for a known one once in 10¹³ times.
    """
    slots, hashes, missed, new = fields.slots[: fields.count], fields.hashes, 0, 0
    for i in range(len(slots)):
        prefetch(_bucket(fields, hashes[i]), 1)
    for i in range(len(slots)):
        bucket, found = _bucket(fields, hashes[i]), 0
        for way in range(WAYS):
            found |= bucket[way] * int((bucket[way] ^ hashes[i]) >> _SLOT_BITS == 0)
        slots[i], fields.fresh[missed] = (found & _SLOT) - 1, i
        missed += int(found == 0)
    if missed:
        look_up(x, slot_of, slots)
    for k in range(missed):
        i = fields.fresh[new] = fields.fresh[k]
        new += int(slots[i] < 0)
        cache_slot(fields, i)
    return new


@inline
def cache_slot(fields: "Fields", i: int) -> None:
    """Put a name of the event at hand first in its bucket, if it is text and has a slot."""
    code, slot = fields.hashes[i], fields.slots[i]
    if slot >= 0 and code >> _SLOT_BITS:
        bucket, fields.cached_hashes[slot] = _bucket(fields, code), code
        for way in range(WAYS - 1, 0, -1):
            bucket[way] = bucket[way - 1]
        bucket[0] = (code & ~_SLOT) | (slot + 1)
