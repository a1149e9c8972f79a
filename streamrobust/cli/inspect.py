"""`streamrobust inspect`."""

from collections.abc import Iterator
from inspect import signature
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

import streamrobust
from streamrobust_connectors import StreamError
from streamrobust_connectors.files.checkpoints import FILE_NAME, StateFolder
from streamrobust_connectors.names import listing

from .flags import flag
from .options import reading_model
from .table import number, printable
from .terminal import summarise

KEYS_SHOWN = 10


def inspect(
    path: Annotated[Path, typer.Argument(metavar="MODEL_OR_STATE", help="A saved model, or a state folder.")],
    key: str | None = flag("VALUE", "Show the coefficients of this key."),
) -> None:
    """Show what a saved model has learned, or how far the run with a state folder has come."""
    console = Console(highlight=False)
    if path.is_dir() or path.name == FILE_NAME:
        lines, models = _describe_state(path if path.is_dir() else path.parent)
    else:
        with reading_model(path):
            lines, models = _describe_model(streamrobust.load(path))
    if key is not None and key not in models:
        raise StreamError(f"{path} has no coefficients for the key {key!r}")
    summarise(lines, console)
    for name in list(models)[:KEYS_SHOWN] if key is None else [key]:
        console.print()
        console.print(_coefficients(name, models[name]))
    if key is None and len(models) > KEYS_SHOWN:
        console.print(f"\n{len(models) - KEYS_SHOWN:,} more keys: choose one with --key.")


def _describe_model(model: Any) -> tuple[list[str], dict[str, Any]]:
    from streamrobust.monitor import KeyedModel, MonitorModel

    if isinstance(model, MonitorModel):
        keys = f"Keys: {len(model.models):,}, {listing(sorted(model.models), KEYS_SHOWN)}"
        lines = ["Command: monitor", f"Settings: {', '.join(_spelt(model.settings))}"]
        return [*lines, f"Fields used: {listing(model.fields)}", *[keys] * bool(model.settings["key"])], {}
    if not isinstance(model, KeyedModel):
        parameters = ", ".join(f"{name}={value!r}" for name, value in model._parameters().items())
        has_terms = hasattr(model, "importances") or (
            hasattr(model, "weights") and hasattr(model, "intercept")
        )
        return [f"Model: {type(model).__name__}({parameters})"], {"": model} if has_terms else {}
    facts = {
        "Task": model.task + f" of {model.target}" * bool(model.target),
        "Keys": model.key and f"{len(model.models):,} of {model.key}",
        "Fields used": listing(model.numbers),
        "Text encoded": listing(list(model.categories)),
        "Missing values": listing(model.missing),
    }
    return [f"{title}: {fact}" for title, fact in facts.items() if fact], dict(model.models)


def _describe_state(folder: Path) -> tuple[list[str], dict[str, Any]]:
    from streamrobust.monitor import Learner, Monitor

    kinds: dict[str, Any] = {"monitor": Monitor, "learn": Learner}
    with StateFolder(folder).load() as (checkpoint, parts):
        if checkpoint is None or checkpoint.record["bookmark"] is None:
            raise StreamError(f"{folder} holds no checkpoint")
        record = checkpoint.record
        settings = record["settings"]
        lines = [
            f"Command: {settings['processor']}",
            f"Settings: {', '.join(_spelt(settings))}",
            f"Rows: {record['rows']:,}, of which {record['rejected']:,} were bad",
        ]
        if not (kind := kinds.get(settings["processor"])):
            return lines, {}
        given = (name for name in signature(kind).parameters if settings.get(name) is not None)
        processor = kind(**{name: settings[name] for name in given})
        processor.restore(checkpoint.head, parts)
    lines += [line for line in processor.summary() if not line.startswith(("Coefficients", "Importances"))]
    return lines, processor._estimators() if isinstance(processor, Learner) else {}


def _spelt(settings: dict[str, Any]) -> Iterator[str]:
    for name, value in settings.items():
        if value and name not in ("processor", "adjustable"):
            yield f"{name.replace('_', '-')} {','.join(value) if isinstance(value, list) else value}"


def _coefficients(key: str, model: Any) -> Table:
    from streamrobust.learn.model import coefficients

    sets, title = coefficients(model), "importance" if hasattr(model, "importances") else "coefficient"
    table = Table(box=None, pad_edge=False, header_style="bold")
    table.add_column(Text(printable(f"key {key}" if key else "field")), overflow="fold")
    for label in sets:
        table.add_column(
            Text(printable(f"for {label}" if label else title)), justify="right", overflow="fold"
        )
    for name in next(iter(sets.values()), ()):
        table.add_row(Text(printable(name)), *(number(terms[name], 6) for terms in sets.values()))
    return table
