"""Rows sorted by class. Most blocks hold no example of a rare class, so each class gets blocks of its own."""

from streamrobust.compiler.jit import Ints, compiled, inline


@compiled
def sort_by_group(order: Ints, ends: Ints, groups: Ints, first: int) -> None:
    """List the places of `groups` in `order`, by group and then from `first` on, as in a ring.

    `ends` gets the position at which each group stops.
    """
    for group in range(len(ends)):
        ends[group] = 0
    for place in range(len(groups)):
        ends[groups[place]] += 1
    start = 0
    for group in range(len(ends)):
        ends[group], start = start, start + ends[group]
    for turn in range(first, first + len(groups)):
        place = turn if turn < len(groups) else turn - len(groups)
        order[ends[groups[place]]] = place
        ends[groups[place]] += 1


@inline
def members_of(order: Ints, ends: Ints, group: int) -> Ints:
    """Return the places of one group, after `sort_by_group`."""
    return order[ends[group - 1] if group else 0 : ends[group]]
