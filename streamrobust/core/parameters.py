"""An estimator's parameters, each declared once: with its type, its range and its default."""

import dataclasses
import math
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, dataclass_transform, get_args, get_origin

from .values import check_choice, check_count, check_range

T = TypeVar("T")


class Range(NamedTuple):
    """Annotates an `int` or a `float`. The `ends` of a float's interval are written as in mathematics."""

    low: float
    high: float
    ends: str = "[]"


Positive = Annotated[float, Range(0, math.inf, "()")]
NotNegative = Annotated[float, Range(0, math.inf, "[)")]
Share = Annotated[float, Range(0, 1)]
Steps = Annotated[int, Range(1, 10**9)]
Contamination = Annotated[float, Range(1e-9, 0.5, "[)")]  # from a half on, the outliers are the data


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
def parameters(kind: type[T]) -> type[T]:
    """Give a class a constructor that keeps its annotated names, and then calls any `__post_init__`."""
    return dataclasses.dataclass(kw_only=True, eq=False, repr=False)(kind)


def check_parameters(estimator: Any) -> None:
    """Refuse a value outside its `Literal` or its `Range`."""
    for field in dataclasses.fields(estimator):
        value, hint = getattr(estimator, field.name), field.type
        if get_args(hint)[1:] == (type(None),) and value is not None:
            hint = get_args(hint)[0]
        if get_origin(hint) is Literal:
            check_choice(field.name, value, get_args(hint))
        elif get_origin(hint) is Annotated:
            kind, (low, high, ends) = get_args(hint)
            if kind is int:
                check_count(field.name, value, low, high)
            else:
                check_range(field.name, value, low, high, ends=ends)
