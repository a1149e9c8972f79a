"""The monitor's speed and memory on Parquet files, beside a plain loop of river's HalfSpaceTrees.

    python benchmarks/monitor.py [CASE...]

Each case runs in a process of its own, and is timed over the second half of its file, when every key is past
its warm-up. Reading the file and writing the alerts count. Memory is the process's peak. The peer runs
right after each case, since a shared machine's speed wanders.
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet

BLOCK_ROWS = 100_000
PEER_ROWS = 30_000


class Case(NamedTuple):
    rows: int = 1_000_000
    fields: int = 10
    keys: int = 1
    threads: int = 1
    timed: bool = False  # and then it writes incidents
    every: str | None = None  # and then it reads a request log
    step: int = 60  # the mean seconds between a key's rows


CASES = {
    "one key": Case(),
    "rows x10": Case(rows=10_000_000),
    "fields x10": Case(rows=400_000, fields=100),
    "with a time": Case(timed=True),
    "with a time, 2 threads": Case(timed=True, threads=2),
    "with a time, rows x10": Case(rows=10_000_000, timed=True),
    "with a time, fields x10": Case(rows=200_000, fields=100, timed=True),
    "--every 1m, 100 keys": Case(keys=100, timed=True, every="1m", step=1),
    "--every 1m, rows x10": Case(rows=10_000_000, keys=100, timed=True, every="1m", step=1),
    "1,000 keys": Case(rows=4_000_000, keys=1_000),
    "1,000 keys, 2 threads": Case(rows=4_000_000, keys=1_000, threads=2),
    "10,000 keys, with a time": Case(rows=8_000_000, keys=10_000, timed=True),
    "10,000 keys, over a week": Case(rows=8_000_000, keys=10_000, timed=True, step=900),
}


def readings(rng: np.random.Generator, rows: int, fields: int) -> dict[str, np.ndarray]:
    """Return correlated fields, each in a unit of its own."""
    common = rng.normal(size=rows)
    return {f"x{j}": (j + 1) * (common + rng.normal(size=rows)) + 100 * j for j in range(fields)}


def requests(rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
    """Return a log's latencies, sizes and outcomes."""
    status = np.array(["ok", "redirect", "error"])[rng.choice(3, rows, p=[0.9, 0.08, 0.02])]
    return {"latency": rng.lognormal(3, 1, rows), "bytes": rng.lognormal(8, 1, rows), "status": status}


def write(path: Path, case: Case) -> None:
    rng = np.random.default_rng(0)

    def block(start: int) -> pa.Table:
        key = {"device": rng.integers(case.keys, size=BLOCK_ROWS)} if case.keys > 1 else {}
        seconds = np.arange(start, start + BLOCK_ROWS) * case.step / case.keys
        at = {"at": 1_700_000_000 + seconds} if case.timed else {}
        fields = requests(rng, BLOCK_ROWS) if case.every else readings(rng, BLOCK_ROWS, case.fields)
        return pa.table(key | at | fields)

    with pyarrow.parquet.ParquetWriter(path, block(0).schema) as writer:
        for start in range(0, case.rows, BLOCK_ROWS):
            writer.write_table(block(start))


def measure(path: Path, case: Case) -> tuple[float, float, float]:
    """Return the rows for each second, their ratio to the peer's, and the peak memory in MB."""
    from streamrobust.monitor import Monitor
    from streamrobust_connectors import run

    marks = []
    monitor = Monitor(
        key="device" if case.keys > 1 else None,
        time="at" if case.timed else None,
        threads=case.threads,
        emit="incidents" if case.timed else "alerts",
        every=case.every,
    )
    run(
        monitor,
        path,
        path.with_suffix(".jsonl"),
        on_progress=lambda progress: marks.append((progress.rows, time.perf_counter())),
    )
    rows, seconds = np.subtract(marks[-1], marks[len(marks) // 2 - 1])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return rows / seconds, rows / seconds / half_space_trees(), peak / 1e6


def half_space_trees() -> float:
    """Return the rows for each second of processor time, from dicts that are already scaled to [0, 1]."""
    from river import anomaly

    columns = readings(np.random.default_rng(0), PEER_ROWS, 10)
    events = pa.table({name: (x - x.min()) / np.ptp(x) for name, x in columns.items()}).to_pylist()
    detector, started = anomaly.HalfSpaceTrees(seed=0), time.process_time()
    for event in events:
        detector.score_one(event)
        detector.learn_one(event)
    return PEER_ROWS / (time.process_time() - started)


def alone(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    print("| Case | Rows | Rows a second | Times HalfSpaceTrees | Peak memory, MB |")
    print("|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "readings.parquet")
        for every in (None, "1m"):  # so that no case compiles
            alone(write, path, warm_up := Case(rows=3 * BLOCK_ROWS, fields=2, timed=True, every=every))
            alone(measure, path, warm_up)
        for name in sys.argv[1:] or CASES:
            alone(write, path, case := CASES[name])
            speed, ratio, peak = alone(measure, path, case)
            print(f"| {name} | {case.rows:,} | {speed:,.0f} | {ratio:.1f} | {peak:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
