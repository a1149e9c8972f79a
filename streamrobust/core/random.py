"""A seeded generator whose whole state is one integer, so that it is saved with the model."""

import hashlib
import math
import secrets

from streamrobust.compiler.jit import Ints, compiled, inline
from streamrobust.compiler.state import State

# SplitMix, on 62 bits so that Python's integers and the machine's agree.
_BITS = (1 << 62) - 1
_STEP = 0x278DDE6E5FD29F05  # 2^62 over the golden ratio
_MIX_1, _MIX_2 = 0x3F58476D1CE4E5B9, 0x14D049BB133111EB


class Random(State):
    counter: int


def seeded(seed: int | None) -> Random:
    """Return a generator; for `None`, an unpredictable one."""
    entropy = secrets.token_bytes(8) if seed is None else str(int(seed)).encode()
    return Random(counter=int.from_bytes(hashlib.sha256(entropy).digest()[:8]) & _BITS)


@inline
def uniform(random: Random) -> float:
    """Draw from [0, 1)."""
    bits = random.counter = (random.counter + _STEP) & _BITS
    bits = ((bits ^ (bits >> 29)) * _MIX_1) & _BITS
    bits = ((bits ^ (bits >> 26)) * _MIX_2) & _BITS
    return ((bits ^ (bits >> 30)) >> 10) * 2.0**-52


@inline
def integer(random: Random, stop: int) -> int:
    """Draw from 0, 1, …, stop − 1."""
    return int(uniform(random) * stop)


@compiled
def normal(random: Random) -> float:
    """Draw from the standard normal law, by Box and Muller's method."""
    radius = math.sqrt(-2.0 * math.log(1.0 - uniform(random)))
    return radius * math.cos(2.0 * math.pi * uniform(random))


@compiled
def permute(random: Random, order: Ints) -> None:
    """Fill `order` with a random permutation of its own indices."""
    for i in range(len(order)):
        j = integer(random, i + 1)
        order[i] = order[j]
        order[j] = i
