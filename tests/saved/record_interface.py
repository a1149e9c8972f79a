"""Record the public names, and pickles of the saved models: `python tests/saved/record_interface.py`."""

import importlib
import inspect
import json
import lzma
import pickle
import pkgutil
from pathlib import Path

import typer

import streamrobust
import streamrobust_connectors
from streamrobust.cli.app import app

FOLDER = Path(__file__).parent / "interface"


def parameters(function):
    """Return each parameter's name, with a * before it if it cannot be given by position."""
    found = inspect.signature(function).parameters.values()
    return ["*" * (it.kind is it.KEYWORD_ONLY) + it.name for it in found if "VAR" not in it.kind.name]


def is_ours(value):
    return getattr(getattr(value, "fget", value), "__module__", "").startswith("streamrobust")


def interface():
    """Return the flags of each command, and the parameters of each public function, class and method."""
    found = {
        f"streamrobust {name}": [f"*{flag}" for it in command.params for flag in it.opts if flag[0] == "-"]
        for name, command in typer.main.get_command(app).commands.items()
    }
    for root in (streamrobust, streamrobust_connectors):
        inner = [it.name for it in pkgutil.iter_modules(root.__path__, f"{root.__name__}.") if it.ispkg]
        for package in (root, *map(importlib.import_module, inner)):
            for name in getattr(package, "__all__", ()):
                value, path = getattr(package, name), f"{package.__name__}.{name}"
                members = inspect.getmembers(value) if inspect.isclass(value) else []
                own = {
                    f"{path}.{n}": it for n, it in members if (n == "__init__" or n[0] != "_") and is_ours(it)
                }
                found |= {
                    n: parameters(it) if inspect.isfunction(it) else []
                    for n, it in ({path: value} | own).items()
                }
    return found


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    version = streamrobust.__version__
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in sorted(interface().items()))
    (FOLDER / f"{version}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    models = FOLDER.parent / "models" / {"0.1.0": "1"}.get(version, version)
    pickles = {path.stem: pickle.dumps(streamrobust.load(path)) for path in sorted(models.glob("*.model"))}
    (FOLDER / f"{models.name}.pickles.xz").write_bytes(lzma.compress(pickle.dumps(pickles)))
