"""Learning history from a real Prometheus, beside only fetching it.

    python -m benchmarks.prometheus [--series 1000] [--days 7] [--queries 4]

It needs `prometheus` and `promtool` on the PATH. Each case runs in a process of its own, after one that has
compiled the kernels, and the server shares the machine. Memory is the process's peak.
"""

import argparse
import json
import resource
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from urllib.parse import urlencode

import numpy as np

from streamrobust.monitor import Monitor
from streamrobust_connectors import run
from streamrobust_connectors.prometheus import RangeQueries
from tests.connectors.prometheus.servers import Prometheus

PAGE_MINUTES = 720


def history(times: range, hosts: int, names: list[str]) -> Iterator[tuple]:
    """Yield gauges with a daily cycle."""
    rng, cycle = np.random.default_rng(0), 1 + 0.3 * np.sin(np.array(times) * np.pi / 43_200)
    for name in names:
        for host in range(hosts):
            values = rng.uniform(10, 1000) * cycle * rng.normal(1, 0.05, len(times))
            yield name, {"job": "shop", "instance": f"web-{host}"}, times, values.round(3).tolist()


def fetch(decode: Callable[[bytes], object], address: str, names: list[str], times: range) -> None:
    for first in times[::PAGE_MINUTES]:
        for name in names:
            form = {"query": name, "start": first, "end": first + 60 * (PAGE_MINUTES - 1), "step": 60}
            with urllib.request.urlopen(f"http://{address}/api/v1/query_range?{urlencode(form)}") as answer:
                decode(answer.read())


def learn(address: str, names: list[str], times: range) -> None:
    start = datetime.fromtimestamp(times[0], UTC)
    source = RangeQueries(f"prometheus://{address}", {it: it for it in names}, start=start, until_end=True)
    with tempfile.TemporaryDirectory() as folder:
        run(Monitor(key="@labels", time="@time", emit="incidents"), source, Path(folder, "incidents.jsonl"))


def measured(case: Callable[..., None], *arguments: object) -> tuple[float, float, float]:
    wall, processor = time.perf_counter(), time.process_time()
    case(*arguments)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return time.perf_counter() - wall, time.process_time() - processor, megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in (("--series", 1000), ("--days", 7), ("--queries", 4)):
        parser.add_argument(flag, type=int, default=default)
    options = parser.parse_args()
    names, end = [f"gauge_{i}" for i in range(options.queries)], int(time.time()) // 60 * 60
    times = range(end - options.days * 86_400, end, 60)
    cases = {
        "Compiling": (learn, times[-30:]),
        "Fetching the bytes": (partial(fetch, len), times),
        "Fetching, with json.loads": (partial(fetch, json.loads), times),
        "Learning half of it": (learn, times[len(times) // 2 :]),
        "Learning": (learn, times),
    }
    with (
        tempfile.TemporaryDirectory() as folder,
        Prometheus(Path(folder), history(times, options.series // len(names), names)) as server,
    ):
        print("| | Seconds | CPU seconds | Peak MB |\n|---|--:|--:|--:|")
        for title, (case, span) in cases.items():
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                wall, processor, megabytes = process.submit(
                    measured, case, server.address, names, span
                ).result()
            print(f"| {title} | {wall:.1f} | {processor:.1f} | {megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
