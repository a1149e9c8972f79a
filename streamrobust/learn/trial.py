"""How the first targets of a stream show whether they are classes or a quantity."""

from collections import Counter
from collections.abc import Mapping

import msgspec
import numpy as np
import pyarrow as pa

from streamrobust.pipeline.read.cells import to_numbers
from streamrobust.pipeline.read.column_types import guess_type, is_mostly_numbers

from .tasks import Classification, Regression

MOST_NUMBERED_CLASSES = 10  # A target with more distinct numbers is a quantity.
TRIAL_TEXTS, TRIAL_NUMBERS = 20, 100  # So many targets settle the task, if they are mostly text or numbers.
THIN_TAIL = 0.12  # The largest third of a count's values has at most this share of the rows.


class Trial(msgspec.Struct):
    """The first targets of a stream, as text, until they show the task."""

    texts: list[str] = []
    numbers: int = 0
    distinct: list[float] = []
    words: list[str] = []

    def add(self, text: str, number: float) -> bool:
        """Take in a target, and tell whether the task is now plain."""
        self.texts.append(text)
        if number == number:
            self.numbers += 1
            self.distinct += [number] * (number not in self.distinct)
        else:
            self.words += [text] * (text not in self.words)
        if not self._is_numeric():
            return (len(self.texts) if len(self.words) > 1 else self.numbers) >= TRIAL_TEXTS
        distinct = len(self.distinct)
        return distinct > MOST_NUMBERED_CLASSES or (distinct > 1 and len(self.texts) >= TRIAL_NUMBERS)

    def verdict(self) -> str:
        """Classes are text, 0 and 1, or a few whole numbers that are small or repeat, and are no count."""
        counts = Counter(text for text in self.texts if text not in self.words)
        if not self._is_numeric() or (kind := guess_type(counts)) == "flag":
            return Classification.name
        few = len(self.distinct) <= min(MOST_NUMBERED_CLASSES, self.numbers / 2)
        repeated = sum(count > 1 for count in counts.values())
        are_codes = 2 * repeated > len(self.distinct) or np.ptp([0, *self.distinct]) <= MOST_NUMBERED_CLASSES
        are_classes = kind != "quantity" and few and are_codes and not is_quantity(counts)
        return Classification.name if are_classes else Regression.name

    def _is_numeric(self) -> bool:
        """One word among many different numbers, such as "pending", is no class however often it comes."""
        is_status = len(self.words) == 1 and len(self.distinct) > MOST_NUMBERED_CLASSES
        return is_status or bool(is_mostly_numbers(self.numbers, len(self.texts) - self.numbers))


def is_quantity(counts: Mapping[str, int]) -> bool:
    """Tell whether targets that came so often each look like a count: they start at 0, and thin out."""
    numbers, weights = to_numbers(pa.array(list(counts), pa.string())).values, np.array([*counts.values()])
    values = np.unique(numbers[~np.isnan(numbers)])
    if len(values) < 3 or values[0] != 0:
        return False
    return bool(weights[numbers >= values[-(len(values) // 3)]].sum() <= THIN_TAIL * weights.sum())
