"""How numbers and missing values are spelt in text. The patterns suit both `re` and Arrow."""

import re

from .units import has_unit

SPACES = " \u00a0\u202f\u2009'’"  # all of them are used to group thousands
BEFORE, AFTER = "[-+−($€£ ]*", "(?:[eE][-+]?[0-9]+)?[-)%$€£ \u00a0]*"  # signs and units, around the digits
UNSURE = rf"{BEFORE}[1-9]\d{{0,2}}[.,]\d{{3}}{AFTER}"  # 1,234 and 1.234 can each be read two ways
NO_VALUE = (
    r"^(?:|\?|\.|-+|–|—|#?n/?a|<na>|null|none|\\n|[-+]?(?:nan(?:\(\w*\))?|inf|infinity)|#[a-z/0]+[!?])$"
)

_ANY_NUMBER = re.compile(rf"{BEFORE}[.,]?\d[\d.,{SPACES}]*{AFTER}")


def number_pattern(mark: str) -> str:
    """Return a regular expression for the numbers with this decimal mark, grouped in thousands or not."""
    group = f"[{SPACES}{',' if mark == '.' else '.'}]"
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+)"
    return rf"^{BEFORE}(?:{whole}(?:[{mark}][0-9]+)?|[{mark}][0-9]+){AFTER}$"


def looks_like_number(cell: str) -> bool:
    """Tell whether a cell may be a number, before the decimal mark is known."""
    return _ANY_NUMBER.fullmatch(cell) is not None or has_unit(cell)


def is_missing_word(cell: str) -> bool:
    return re.match(NO_VALUE, cell.lower()) is not None
