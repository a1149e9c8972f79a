"""The dashboard, the report and the Prometheus metrics behind `monitor --serve` and `--report`.

The flags are the interface: nothing here is public. A `Dashboard` observes a monitor, and keeps its `keys`,
their `history`, the `incidents` and `excerpts` of the rows around those. `views` turns them into JSON, which
the `server` or the `report` hands to the scripts in static/.
"""

from importlib.util import find_spec

for _library in ("plotly", "prometheus_client"):
    if find_spec(_library) is None:
        raise ModuleNotFoundError(
            f'{_library} is not installed: in the project\'s folder, run pip install ".[dashboard]"',
            name=_library,
        )
