"""Build the API reference from the docstrings: python docs/reference.py FOLDER"""

import importlib
import pkgutil
import sys
from pathlib import Path

import pdoc
import pdoc.render


def public_packages() -> list[str]:
    """Return the packages that list their public names."""
    found = []
    for root in map(importlib.import_module, ("streamrobust", "streamrobust_connectors")):
        inner = [it.name for it in pkgutil.iter_modules(root.__path__, f"{root.__name__}.") if it.ispkg]
        found += [it for it in (root.__name__, *inner) if hasattr(importlib.import_module(it), "__all__")]
    for package in map(importlib.import_module, found):  # pdoc does not see what is imported on first use
        vars(package).update({name: getattr(package, name) for name in package.__all__})
    return [*found, "streamrobust_connectors.spark"]


if __name__ == "__main__":
    pdoc.render.configure(docformat="numpy", show_source=False)
    pdoc.pdoc(*public_packages(), output_directory=Path(sys.argv[1]))
