"""The page's files. The chart library is read from the plotly package, so nothing is fetched."""

import functools
from importlib.resources import files
from string import Template

SCRIPTS = ("format", "trace", "axis", "plots", "charts", "lists", "incidents", "notes", "sources", "app")


@functools.cache
def plotly() -> bytes:
    return files("plotly").joinpath("package_data/plotly.min.js").read_bytes()


@functools.cache
def script() -> str:
    return "\n".join(_static(f"{name}.js") for name in SCRIPTS)


def html(*, scripts: str, head: str = "") -> str:
    """Return the page. No data goes into its markup: the script puts it on the screen as text."""
    return Template(_static("dashboard.html")).substitute(
        head=head, style=_static("dashboard.css"), scripts=scripts
    )


def _static(name: str) -> str:
    return files(__package__).joinpath("static", name).read_text(encoding="utf-8")
