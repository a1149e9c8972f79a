"""The list of commands, and how the program ends."""

import gc
import sys
from typing import Annotated

import typer

from streamrobust import __version__
from streamrobust_connectors import StreamError

from .backtest import backtest
from .compile import compile
from .config import ConfigOptions, ConfigurableCommand
from .demo import demo
from .flags import as_command
from .inspect import inspect
from .kafka import broker, replay
from .learn import learn, predict
from .monitor import monitor
from .terminal import say, showing_logs

YOUNG_OBJECTS = 100_000  # between collections: at Python's 700, each batch would walk the whole heap

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (demo, monitor, backtest, learn, predict, inspect, compile, replay, broker):
    if command in (demo, inspect, compile, broker):
        app.command()(as_command(command))
    else:
        app.command(cls=ConfigurableCommand)(as_command(command, ConfigOptions))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"streamrobust {__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Find anomalies in dirty streams, and learn from them."""


def main() -> None:
    """Run the command line. Whatever the user can put right ends in one line and the status 1."""
    gc.set_threshold(YOUNG_OBJECTS)
    try:
        with showing_logs():
            app(prog_name="streamrobust")
    except StreamError as error:
        say(f"streamrobust: {error}", style="red")
        sys.exit(1)
    except MemoryError:
        say("streamrobust: out of memory: lower --max-keys, or choose --fields", style="red")
        sys.exit(1)
