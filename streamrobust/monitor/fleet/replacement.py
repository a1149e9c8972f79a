"""A key that stops while a new one starts has been replaced, as in a deploy. Each new key replaces one."""

import bisect

import msgspec

WINDOW = 1800.0  # The two may be so many seconds apart, either way, or two steps if that is more.
SIBLING_STEPS = 5
MOST_BIRTHS = 100_000


class Births(msgspec.Struct):
    """For each origin and fleet, the uptimes at which keys came that have yet to replace another."""

    uptimes: dict[str, list[float]] = {}

    def note(self, fleet: str, uptime: float) -> None:
        (uptimes := self.uptimes.setdefault(fleet, [])).append(uptime)
        if len(uptimes) > MOST_BIRTHS:
            del uptimes[: MOST_BIRTHS // 2]

    def claim(self, fleet: str, last_heard: float, rows: float, step: float) -> bool:
        """Take the birth nearest to a key's end. Keys that came at about the same time as it are no heirs."""
        uptimes, window = self.uptimes.get(fleet, []), max(WINDOW, 2 * step)
        after = bisect.bisect_left(uptimes, last_heard)
        born = last_heard - rows * step
        earliest = max(last_heard - window, born + max(rows / 2, SIBLING_STEPS) * step)
        near = (i for i in (after - 1, after) if 0 <= i < len(uptimes))
        heirs = [i for i in near if earliest < uptimes[i] <= last_heard + window]
        if heirs:
            del uptimes[min(heirs, key=lambda i: abs(uptimes[i] - last_heard))]
        return bool(heirs)
