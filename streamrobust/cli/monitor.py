"""`streamrobust monitor`."""

from typing import Annotated, Literal

import typer

from .options import ModelOptions, StreamOptions, grouped, option
from .running import leave, run


@grouped
def monitor(
    *,
    emit: Annotated[Literal["alerts", "incidents", "all"], option(None, "What to write.")] = "alerts",
    rate: Annotated[float, option("SHARE", "The share of normal rows that may be alerts.")] = 0.001,
    min_change: Annotated[
        list[str] | None,
        option("[FIELD=]SIZE", "The smallest change worth an alert. Repeat for more fields."),
    ] = None,
    model: ModelOptions,
    stream: StreamOptions,
) -> None:
    """Find and explain anomalies in a file, a pipe or a topic."""
    from streamrobust.monitor import Monitor

    changes = _parse_changes(min_change or [])
    leave(run(lambda: Monitor(emit=emit, rate=rate, min_change=changes, **model.arguments()), stream))


def _parse_changes(flags: list[str]) -> float | dict[str, float]:
    try:
        sizes = {name: float(size) for name, _, size in (flag.rpartition("=") for flag in flags)}
        if "" in sizes and len(sizes) > 1:
            raise ValueError
    except ValueError:
        raise typer.BadParameter(
            "give one size, or FIELD=SIZE for each field", param_hint="--min-change"
        ) from None
    return sizes.get("", sizes or 0.0)
