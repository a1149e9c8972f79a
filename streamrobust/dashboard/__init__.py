"""The dashboard, the report and the Prometheus metrics behind `monitor --serve` and `--report`.

The flags are the interface: nothing here is public.
"""

from importlib.util import find_spec

for _library in ("plotly", "prometheus_client"):
    if find_spec(_library) is None:
        raise ModuleNotFoundError(
            f'{_library} is not installed: in the project\'s folder, run pip install ".[dashboard]"',
            name=_library,
        )
