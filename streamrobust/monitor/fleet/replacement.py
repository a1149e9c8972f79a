"""A key that stops while a new one starts has been replaced, as in a deploy. Each new key replaces one."""

import bisect
import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property

import msgspec

WINDOW = 1800.0  # The two may be so many seconds apart, either way, or two steps if that is more.
SIBLING_STEPS = 5
MOST_BIRTHS = 100_000
_WORD = re.compile(r"(?<![^\W_])[^\W\d_]+(?=\d*(?![^\W_]))")  # It is "web" in "web7", and nothing in "7f9c".


class Families:
    """A word that some of the established keys have, but not all, names a family, such as "web" or "db"."""

    def __init__(self, established: Callable[[], Iterable[str]]) -> None:
        self._established = established

    @cached_property
    def _names(self) -> set[str]:
        keys = list(self._established())
        counts = Counter(word for key in keys for word in set(_WORD.findall(key)))
        return {word for word, count in counts.items() if count < len(keys)}

    def may_replace(self, new: str, old: str) -> bool:
        """A new key of one family replaces no key of another."""
        families = self._names.intersection(_WORD.findall(new))
        return not families or not families.isdisjoint(_WORD.findall(old))


class Births(msgspec.Struct):
    """For each origin and fleet, the keys that have yet to replace another, after the uptime of each."""

    keys: dict[str, list[tuple[float, str]]] = {}

    def note(self, fleet: str, key: str, uptime: float) -> None:
        (births := self.keys.setdefault(fleet, [])).append((uptime, key))
        if len(births) > MOST_BIRTHS:
            del births[: MOST_BIRTHS // 2]

    def claim(self, fleet: str, key: str, life: tuple[float, float], step: float, families: Families) -> bool:
        """Take the first birth near the end of a key's life. Keys that came along with it are no heirs."""
        births, window, (born, ended) = self.keys.get(fleet, []), max(WINDOW, 2 * step), life
        earliest = max(ended - window, (born + ended) / 2, born + SIBLING_STEPS * step)
        near = (
            bisect.bisect_right(births, it, key=lambda birth: birth[0]) for it in (earliest, ended + window)
        )
        for i in range(*near):
            if families.may_replace(births[i][1], key):
                del births[i]
                return True
        return False
