"""Text as categories, by feature hashing: a text value becomes a code, a float above all ordinary numbers.

So a row stays a row of floats, no table of names grows, and one field may hold both numbers and text.
"""

import functools
import hashlib
import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from streamrobust.compiler.jit import Column, inline

from ..core.fields import Event
from ..core.values import as_column, as_number

FIRST_CODE = 2.0**1023
_CODE_STEP = 2.0**975  # leaves room for 48 bits of hash below the largest float
_PLAIN = {float, int, bool}


def as_number_or_code(value: Any, name: Hashable) -> float:
    """Like `as_number`, but text that spells no number gives its code. Blank text is missing."""
    if isinstance(value, str):
        return _read_text(value, name)
    try:
        return as_number(value, name)
    except ValueError:
        raise ValueError(f"{name!r} must be a number or text, not {value!r:.80}") from None


def with_codes(x: Event) -> tuple[Event, Event]:
    """Return an event with codes for its texts, and the same with those missing."""
    if _PLAIN.issuperset(map(type, x.values())):
        return x, x
    coded = {name: as_number_or_code(value, name) for name, value in x.items()}
    return coded, {name: math.nan if value >= FIRST_CODE else value for name, value in coded.items()}


def as_column_or_codes(values: Any, name: Hashable) -> Column:
    found = np.asarray(values)
    if found.dtype.kind in "OUST":
        return np.array([as_number_or_code(value, name) for value in found.tolist()], dtype=np.float64)
    return as_column(found, name)


@functools.lru_cache(maxsize=4096)
def _read_text(text: str, name: Hashable) -> float:
    try:
        return float(text) if text.strip() else math.nan
    except ValueError:
        return code_of(text, name)


def code_of(text: str, name: Hashable) -> float:
    digest = hashlib.blake2b(f"{name}={text}".encode(errors="surrogatepass"), digest_size=6).digest()
    return FIRST_CODE + _CODE_STEP * int.from_bytes(digest)


@inline
def bucket_of(code: float, buckets: int) -> int:
    return int((code - FIRST_CODE) / _CODE_STEP) % buckets
