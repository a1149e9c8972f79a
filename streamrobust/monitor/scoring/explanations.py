"""Why a row was an alert: its leading fields, what each was, and what was expected."""

import msgspec
import pyarrow as pa

MOST_FIELDS = 5  # An explanation names at most this many fields.
LEAST_SHARE = 0.05  # A field with less is not worth reading, unless it is the first.

_PARTS = {"field": pa.string(), "value": pa.float64(), "expected": pa.float64(), "share": pa.float64()}
EXPLANATION = pa.list_(pa.struct(_PARTS))
CATEGORY_EXPLANATION = pa.list_(pa.struct(_PARTS | {"category": pa.string()}))


class Reason(msgspec.Struct, frozen=True, omit_defaults=True):
    """One field of an explanation. A column of text has a `category`, and no `value`."""

    field: str
    value: float | None = None
    expected: float | None = None
    share: float | None = None
    category: str | None = None

    def __str__(self) -> str:
        """Write "heat is 95, expected 60", with enough digits to tell the two apart."""
        if self.category:
            return f"{self.field} is {self.category}, which is rare"
        if self.value is None:
            return f"{self.field} has no value"
        if self.expected is None:
            return f"{self.field} is {self.value:.6g}"
        digits = next((n for n in range(5, 16) if f"{self.value:.{n}g}" != f"{self.expected:.{n}g}"), 5) + 1
        return f"{self.field} is {self.value:.{digits}g}, expected {self.expected:.{digits}g}"


def explain(
    names: tuple[str, ...], values: list[float], expected: list[float], shares: list[float]
) -> list[Reason]:
    """Return the leading fields of one row."""
    first, *rest = sorted(range(len(names)), key=lambda slot: -shares[slot])[:MOST_FIELDS]
    told = [first, *(slot for slot in rest if shares[slot] >= LEAST_SHARE)]

    def known(number: float) -> float | None:
        return number if number == number else None

    return [Reason(names[j], known(values[j]), known(expected[j]), known(shares[j])) for j in told]
