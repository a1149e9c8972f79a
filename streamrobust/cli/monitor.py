"""`streamrobust monitor`."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from streamrobust_connectors import Progress

from .notify import NotifyOptions, notifying
from .options import FIELDS, ModelOptions, StreamOptions, grouped, option, split_names
from .page import PageOptions, watch
from .running import leave, run

if TYPE_CHECKING:
    from streamrobust.dashboard.board import Board


@grouped
def monitor(
    *,
    emit: Annotated[Literal["alerts", "incidents", "all"], option(None, "What to write.")] = "alerts",
    rate: Annotated[float, option("SHARE", "The share of normal rows that may be alerts.")] = 0.001,
    min_change: Annotated[
        list[str] | None,
        option("[FIELD=]SIZE", "The smallest change worth an alert. Repeat for more fields."),
    ] = None,
    time: Annotated[
        list[str] | None, option("FIELD", "The field with the time, or two, as in Date,Time.", FIELDS)
    ] = None,
    time_format: Annotated[
        str | None, option("FORMAT", "day-first, month-first, s, ms, serial or a strptime pattern.", FIELDS)
    ] = None,
    categories: Annotated[
        list[str] | None, option("A,B", "Judge these texts or codes by how often each value comes.", FIELDS)
    ] = None,
    model: ModelOptions,
    stream: StreamOptions,
    page: PageOptions,
    notify: NotifyOptions,
) -> None:
    """Find and explain anomalies in a file, a pipe or a topic."""
    from streamrobust.monitor import Monitor

    changes = _parse_changes(min_change or [])
    clock: dict[str, Any] = {"time": split_names(time), "time_format": time_format}
    make = partial(
        Monitor,
        emit=emit,
        rate=rate,
        min_change=changes,
        categories=split_names(categories),
        **clock,
        **model.arguments(),
    )

    def watched(board: "Board") -> Progress:
        with notifying(notify, stream.sources, board) as notifier:
            observed = partial(make, observers=[board.on_scored])
            return run(
                observed,
                stream,
                observers=[board.on_progress],
                on_summary=board.on_summary,
                notifier=notifier,
            )

    if not page.wanted:
        with notifying(notify, stream.sources) as notifier:
            return leave(run(make, stream, notifier=notifier))
    progress = watch(
        watched,
        page,
        source=stream.source,
        key=model.key,
        max_keys=model.max_keys,
        linger=not stream.until_end,
    )
    return leave(progress)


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
