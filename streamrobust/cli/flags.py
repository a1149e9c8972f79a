"""How flags are declared: each once, as a command's parameter or as a member of a group of them."""

import functools
import inspect
from collections.abc import Callable, Iterator
from dataclasses import Field, dataclass, field, is_dataclass
from typing import Annotated, Any, ClassVar, dataclass_transform

import typer

STOPPED = 130  # the status by which shells know Ctrl-C


def flag(metavar: str | None, help: str, default: Any = None, **more: Any) -> Any:
    """Declare a flag, as the default of the parameter that it is named after.

    Besides typer's settings, it may have another `name`, its `panel` in the help, and a function to `read`
    what was typed. That function's parameter has the flag's type, and its ValueError says what is wrong.
    """
    return field(default=default, metadata={"metavar": metavar, "help": help, **more})


@dataclass_transform(kw_only_default=True)
class Flags:
    """A group of flags and of other groups, which a command takes as one parameter."""

    panel: ClassVar[str | None] = None

    def __init_subclass__(cls, panel: str | None = None) -> None:
        cls.panel = panel
        dataclass(kw_only=True)(cls)

    def arguments(self) -> dict[str, Any]:
        """Return the flags that have a value, as a processor's parameters."""
        found: dict[str, Any] = {}
        for name, value in vars(self).items():
            found |= value.arguments() if isinstance(value, Flags) else {} if value is None else {name: value}
        return found


def as_command(function: Callable[..., Any], *others: type[Flags]) -> Callable[..., None]:
    """Show typer a function's flags, and those of `others`. The function may return its run's `Progress`."""

    @functools.wraps(function)
    def command(**given: Any) -> None:
        if (progress := _call(function, given)) and progress.stopped:
            raise typer.Exit(STOPPED)

    parameters = [parameter for target in (*others, function) for parameter in _for_typer(target)]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _declared(target: Any) -> Iterator[tuple[inspect.Parameter, dict[str, Any]]]:
    """Yield the parameters of a command or a group, each with its flag's settings if it is one."""
    for name, parameter in inspect.signature(target).parameters.items():
        declared = getattr(target, "__dataclass_fields__", {}).get(name, parameter.default)
        if isinstance(declared, Field) and declared.metadata:
            usual = {"name": f"--{name.replace('_', '-')}", "panel": getattr(target, "panel", None)}
            yield parameter.replace(default=declared.default), usual | dict(declared.metadata)
        else:
            yield parameter, {}


def _for_typer(target: Any) -> Iterator[inspect.Parameter]:
    for parameter, settings in _declared(target):
        if is_dataclass(kind := parameter.annotation):
            yield from _for_typer(kind)
            continue
        if read := settings.pop("read", None):
            kind = next(iter(inspect.signature(read).parameters.values())).annotation | None
        if settings:
            name, panel = settings.pop("name"), settings.pop("panel")
            kind = Annotated[kind, typer.Option(name, rich_help_panel=panel, **settings)]
        yield parameter.replace(kind=parameter.KEYWORD_ONLY, annotation=kind)


def _call(target: Any, given: dict[str, Any]) -> Any:
    values = {}
    for parameter, settings in _declared(target):
        name, kind = parameter.name, parameter.annotation
        values[name] = _call(kind, given) if is_dataclass(kind) else given[name]
        if "read" in settings and given[name] is not None:
            try:
                values[name] = settings["read"](given[name])
            except ValueError as error:
                raise typer.BadParameter(str(error), param_hint=settings["name"]) from None
    return target(**values)
