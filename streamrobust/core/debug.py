"""The table that `debug_one` returns, laid out as river's is."""

import math
import numbers
from collections.abc import Hashable, Mapping
from typing import Any

from river.utils.pretty import print_table

from .values import is_missing


def debug_table(
    x: Mapping[Any, Any],
    contributions: Mapping[Hashable, float],
    clipped: Mapping[Hashable, float],
    baseline: float,
    decimals: int,
) -> str:
    """List the fields by the size of their contribution, and last the baseline that those are added to."""

    def cell(value: Any) -> str:
        if is_missing(value):
            return "missing"
        return f"{float(value):,.{decimals}f}" if isinstance(value, numbers.Real) else str(value)

    rows = [
        [str(name), cell(x.get(name, "absent")), cell(clipped.get(name, "")), cell(contributions[name])]
        for name in sorted(contributions, key=lambda name: -math.fabs(contributions[name]))
    ]
    columns = zip(*rows, ["Baseline", "", "", cell(baseline)], strict=True)
    return print_table(["Name", "Value", "Used as", "Contribution"], list(columns))
