"""`--config FILE`: the flags of any command from TOML, going by what the command itself declares."""

import difflib
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand

from . import flags
from .terminal import say

FIELD_TABLE, KEY_TABLE = "field", "keys"
# TOML lets no table share its name with the setting `key`, so [key."web-*"] is read as [keys."web-*"].
_KEY_HEADER = re.compile(r"^([ \t]*\[[ \t]*)key(?=[ \t]*\.)", re.MULTILINE)


class ConfigurableCommand(TyperCommand):
    """A command whose flags take their defaults from a file.

    A repeatable flag whose metavar has "FIELD=" may also be set under `[field.NAME]`.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        rest = super().parse_args(ctx, args)
        for flag in filter(_is_for_fields, self.params):
            if flag.name and (saved := (ctx.default_map or {}).get(flag.name)):
                ctx.params[flag.name] = _merged(saved, list(ctx.params[flag.name]))
        return rest


def _load(ctx: typer.Context, path: Path | None) -> None:
    if path is None:
        return
    try:
        text = _KEY_HEADER.sub(rf"\1{KEY_TABLE}", path.read_text(encoding="utf-8-sig"))
        ctx.default_map = _defaults(ctx, tomllib.loads(text), path)
    except OSError as error:
        raise typer.BadParameter(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise typer.BadParameter(f"{path}: {error}") from None


class ConfigOptions(flags.Flags):
    config: Path | None = flags.flag(
        "FILE",
        "Read flags from this TOML file. Those on the command line win.",
        is_eager=True,
        callback=_load,
    )


def _defaults(ctx: typer.Context, document: dict[str, Any], path: Path) -> dict[str, Any]:
    """Return the values by parameter. Flags of other commands are skipped, so that one file serves all."""
    own = _flags([ctx.command])
    known = _flags(getattr(ctx.find_root().command, "commands", {}).values()) | own
    defaults: dict[str, Any] = {}
    skipped: dict[str, None] = {}
    for name, field, value in _settings(document):
        if name not in known:
            raise ValueError(_unknown(name, own))
        if name not in own:
            skipped[name] = None
        elif field is not None and not _is_for_fields(own[name]):
            raise ValueError(f"{name} cannot be set for one field: move it above the first [table]")
        else:
            flag, spelt = own[name], _spelt(name, own[name], field, value, ctx)
            defaults[flag.name] = defaults.get(flag.name, []) + spelt if isinstance(spelt, list) else spelt
    if skipped:
        say(f"{path}: {ctx.info_name} has no use for {', '.join(skipped)}.", style="dim")
    return defaults


def _settings(document: dict[str, Any]) -> Iterable[tuple[str, str | None, Any]]:
    """Yield the name of each flag, the field that it is for if any, and its value."""
    for name, value in document.items():
        if not isinstance(value, dict):
            yield name.replace("_", "-"), None, value
        elif name == FIELD_TABLE:
            yield from _field_settings(value, [])
        elif name == KEY_TABLE:
            yield "key-setting", None, list(_key_settings(value))
        else:
            raise ValueError(f'there is no table [{name}], only [{FIELD_TABLE}.NAME] and [key."PATTERN"]')


def _key_settings(patterns: dict[str, Any]) -> Iterable[str]:
    for pattern, table in patterns.items():
        if not isinstance(table, dict):
            raise ValueError(f'{pattern} needs a pattern of keys above it, as in [key."web-*"]')
        for flag, field, value in _settings(table):
            yield f"{pattern}:{flag}={'' if field is None else f'{field}='}{_text(flag, value)}"


def _field_settings(table: dict[str, Any], nest: list[str]) -> Iterable[tuple[str, str, Any]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _field_settings(value, [*nest, name])  # [field.pump.rpm] is the field pump.rpm
        elif nest:
            yield name.replace("_", "-"), ".".join(nest), value
        else:
            raise ValueError(f"{name} needs a field's name above it, as in [{FIELD_TABLE}.NAME]")


def _spelt(name: str, flag: Any, field: str | None, value: Any, ctx: typer.Context) -> str | list[str]:
    """Return a value as the command line would give it, having checked it as that would."""
    repeats = flag.multiple or flag.nargs == -1
    if isinstance(value, list) and not repeats:
        raise ValueError(f"{name} takes one value, not a list")
    texts = [_text(name, item) for item in (value if isinstance(value, list) else [value])]
    if isinstance(value, list) and "A,B" in (flag.metavar or ""):
        texts = [text.replace(",", ",,") for text in texts]  # an item of a list is one name
    texts = texts if field is None else [f"{field}={text}" for text in texts]
    try:
        flag.process_value(ctx, texts if repeats else texts[0])
    except typer.BadParameter as error:
        raise ValueError(f"{name}: {error.message}") from None
    return texts if repeats else texts[0]


def _text(name: str, value: Any) -> str:
    if isinstance(value, list | dict):
        raise ValueError(f"{name} takes plain values, with nothing nested in them")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _flags(commands: Iterable[Any]) -> dict[str, Any]:
    """Return the parameters by the name that a user knows: that of the flag, or of the argument."""
    return {
        (flag.opts[0].lstrip("-") if flag.opts[0][0] == "-" else flag.metavar or flag.name)
        .lower()
        .strip("."): flag
        for command in commands
        for flag in command.params
        if flag.name != "config"
    }


def _unknown(name: str, own: dict[str, Any]) -> str:
    (nearest,) = difflib.get_close_matches(name.lstrip("-").lower(), own, 1, cutoff=0)
    return f"there is no setting {name!r}: did you mean {nearest!r}?"


def _is_for_fields(flag: Any) -> bool:
    return bool(flag.multiple and "FIELD=" in (flag.metavar or ""))


def _merged(saved: list[str], given: list[str]) -> list[str]:
    """Let the command line override the fields that it names, or all of them with a value that names none."""
    named = {text.rpartition("=")[0] for text in given}
    kept = [] if "" in named else [text for text in saved if text.rpartition("=")[0] not in named]
    return kept + given
