"""What a person sees: progress, warnings and the summary on standard error."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bar
from rich.table import Table
from rich.text import Text

from streamrobust.compiler.activity import on_compiling
from streamrobust_connectors import Progress
from streamrobust_connectors.files.sinks import StandardOutput
from streamrobust_connectors.ports import Sink

from .table import TableOutput, printable

REJECTS_SHOWN = 10
QUIET_SECONDS = 1.0  # a run that ends sooner shows no progress
LOG_SECONDS = 10.0  # between lines of progress, where there is no terminal to redraw one

_console = Console(stderr=True, highlight=False)


def say(text: str, *, style: str = "") -> None:
    """Write one line. Nothing in it is taken as markup or as a control code."""
    _console.print(Text(printable(text), style), soft_wrap=True)


def summarise(lines: list[str], console: Console = _console) -> None:
    """Write lines of the form "Title: text", in two columns on a terminal."""
    if not console.is_terminal:
        console.print(Text("\n".join(map(printable, lines))), soft_wrap=True)
        return
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", max_width=28, overflow="fold")
    table.add_column(overflow="fold")
    for line in lines:
        title, colon, text = printable(line).partition(": ")
        table.add_row(*map(Text, (title, text) if colon else ("", title)))
    console.print()
    console.print(table)


class _Said(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage(), style="yellow" if record.levelno > logging.INFO else "dim")


@contextmanager
def showing_logs() -> Iterator[None]:
    """Say what the connectors log."""
    logger, handler = logging.getLogger("streamrobust_connectors"), _Said()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


class Display:
    """A run's bad rows, and a progress bar that steps aside for messages and for the results."""

    _has_explained = False

    def __init__(self) -> None:
        self._listening = ExitStack()
        self._bar = Bar(
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.description}"),
            TimeRemainingColumn(),
            console=_console,
            transient=True,
            redirect_stdout=False,
            auto_refresh=False,
        )
        self._task = self._bar.add_task("", total=None)
        self._started = self._logged = time.monotonic()
        self._rejects = 0
        self.first_rejects: list[str] = []

    def __enter__(self) -> Self:
        self._listening.enter_context(on_compiling(self._explain_compiling))
        return self

    def __exit__(self, *_: object) -> None:
        self._listening.close()
        self._hide_bar()

    def sink(self) -> Sink:
        """Return standard output: a table on a terminal, and otherwise JSON lines."""
        return TableOutput(before=self._hide_bar) if sys.stdout.isatty() else StandardOutput()

    def reject(self, place: str, cause: str) -> None:
        self._rejects += 1
        if self._rejects <= REJECTS_SHOWN:
            self.first_rejects.append(f"{place}: {cause}")
            say(self.first_rejects[-1], style="yellow")
        elif self._rejects == REJECTS_SHOWN + 1:
            say("Further bad rows are only counted here.", style="yellow")

    def progress(self, progress: Progress) -> None:
        now = time.monotonic()
        if now < self._started + QUIET_SECONDS:
            return
        speed = (progress.rows - progress.resumed) / (now - self._started)
        text = f"{progress.rows:,} rows, {speed:,.0f} a second"
        text += f", {progress.rejected:,} bad" if progress.rejected else ""
        text += f", {progress.lag:,} behind" if progress.lag else ""
        if _console.is_interactive:
            total = None if progress.share is None else 1
            self._bar.update(self._task, description=text, total=total, completed=progress.share)
            self._bar.start()
            self._bar.refresh()
        elif progress.share is not None and progress.share < 1 and now > self._logged + LOG_SECONDS:
            self._logged = now
            say(f"{progress.share:.0%}: {text}")

    def _explain_compiling(self) -> None:
        if _console.is_terminal and not Display._has_explained:
            Display._has_explained = True
            say("Compiling for this machine. It takes a little while, the first time only.", style="dim")

    def _hide_bar(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()
