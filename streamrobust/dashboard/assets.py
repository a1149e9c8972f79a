"""The dashboard's files. The chart library is read from the plotly package, so nothing is fetched."""

from importlib.resources import files
from string import Template

SCRIPTS = ("format", "trace", "axis", "plots", "charts", "lists", "incidents", "notes", "sources", "app")


def plotly() -> bytes:
    return files("plotly").joinpath("package_data/plotly.min.js").read_bytes()


def script() -> str:
    return "\n".join(_static(f"{name}.js") for name in SCRIPTS)


def html(scripts: str, head: str = "") -> bytes:
    """No data goes into the markup: the script puts it on the screen as text."""
    style = _static("dashboard.css")
    return Template(_static("dashboard.html")).substitute(head=head, style=style, scripts=scripts).encode()


def _static(name: str) -> str:
    return files(__package__).joinpath("static", name).read_text(encoding="utf-8")
