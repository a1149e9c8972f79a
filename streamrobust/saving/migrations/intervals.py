"""The open intervals of `--every`, as 0.2.0 kept them: all keys of an origin shared one time."""

import numpy as np

from ..versions import Export

_EARNED_EMPTY = 60  # Each interval with events allowed this many empty ones.


def with_typical_values(old: Export) -> Export:
    """The mean of a skewed field is higher than what these baselines learned, and would be an incident."""
    return old | {"typical": True}


def with_tracks(old: Export) -> Export:
    """Give each key a track, whose number is its slot, and its origin's time as its own."""
    closed, until, offsets, origins = old["progress"].astype(float).T
    times = {number: origin["time"]["values"] for number, origin in old["origins"].items()}
    # A time that was never confirmed was −1e300.
    now = {number: it["now"] if it["now"] > -1e300 else it["earliest"] for number, it in times.items()}
    stamps = np.array([now[number] / 1e6 for number in map(int, origins)])
    count, has_had_rows = len(stamps), until > -(2.0**59)

    first = np.full(count, np.inf)
    for held in (old["windows"], *old["loose"]):
        np.minimum.at(first, held["keys"], held["intervals"])
    closed = np.maximum(closed, [old["origins"][number]["closed"] for number in map(int, origins)])
    tracks = {
        "count": count,
        "lateness_needed": float(old.get("lateness_needed", 0)),
        "stamps": stamps,
        "latest": stamps,
        "earliest": np.full(count, -1e15),
        "support": np.ones(count),
        "closed": np.where(has_had_rows, closed, first),
        "empties": np.maximum(until - closed, 0) * has_had_rows + _EARNED_EMPTY * (first < np.inf),
        "numbers": np.arange(count, dtype=float),
        "origins": origins,
        "offsets": offsets,
    }
    clocks = {
        number: {"position": it["position"], "clock": {"sizes": {}, "values": {"now": now[number] / 1e6}}}
        for number, it in old["origins"].items()
    }
    return old | {
        "origins": clocks,
        "slots": old["keys"],
        "tracks": {"sizes": {"keys": count}, "values": tracks},
    }
