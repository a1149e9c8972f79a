"""A bounded sample that favours recent events, and its random partitions into blocks.

The reservoir decides which place an event takes. Its owner keeps the events, in arrays of its own
with one row for each place.
"""

from streamrobust.compiler.jit import Floats, Ints, compiled, inline
from streamrobust.compiler.state import State, scratch, setting

from .random import Random, permute, seeded, uniform


class Places(State):
    """Built with its `capacity`, `reach` and `random`.

    It is a uniform sample of the first `reach` events, and after that `reach` is its events' mean age.
    With a reach no longer than its capacity it holds exactly the latest events.
    """

    capacity: int = setting()
    reach: int = setting()
    seen: int
    random: Random


class Reservoir(Places):
    """It has room to `partition` its places too."""

    order: Ints = scratch("capacity")


def ring(capacity: int, seed: int | None = 0) -> Reservoir:
    """Return a reservoir of exactly the latest events. The seed fixes its partitions."""
    return Reservoir(capacity=capacity, reach=capacity, random=seeded(seed))


@inline
def held(reservoir: Places) -> int:
    """Return how many places are taken: they are the first ones."""
    return min(reservoir.seen, reservoir.capacity)


@inline
def choose_place(seen: int, capacity: int, reach: int, draw: float) -> int:
    """Return the place of the event that follows `seen` others, or −1, given a draw from [0, 1).

    This is Vitter's Algorithm R, with the count capped at `reach` so that old events fade.
    """
    if seen < capacity or reach <= capacity:
        return seen % capacity
    place = int(draw * min(seen + 1, reach))
    return place if place < capacity else -1


@inline
def admit(reservoir: Places) -> int:
    """Count an event, and return the place that it takes, or −1 if it is passed over."""
    capacity, seen = reservoir.capacity, reservoir.seen
    reservoir.seen += 1
    draw = uniform(reservoir.random) if seen >= capacity and reservoir.reach > capacity else 0.0
    return choose_place(seen, capacity, reservoir.reach, draw)


@inline
def place_of(reservoir: Reservoir, age: int) -> int:
    """In a `ring`, return the place of the event that came so many before the latest, or the reverse."""
    return (reservoir.seen - 1 - age) % reservoir.capacity


@inline
def partition(reservoir: Reservoir) -> Ints:
    """Return the taken places in a fresh random order: any consecutive runs of it are random blocks."""
    order = reservoir.order[: held(reservoir)]
    permute(reservoir.random, order)
    return order


@inline
def block(order: Ints, index: int, blocks: int) -> Ints:
    """Return one of the blocks that cut `order` as evenly as can be."""
    return order[index * len(order) // blocks : (index + 1) * len(order) // blocks]


@compiled
def block_means(into: Floats, values: Floats, order: Ints) -> None:
    """Cut `order` into as many blocks as `into` is long, and average the values of each."""
    for index in range(len(into)):
        members, mean = block(order, index, len(into)), 0.0
        for i in range(len(members)):
            mean += values[members[i]] / len(members)
        into[index] = mean
