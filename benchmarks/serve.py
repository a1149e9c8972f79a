"""What `--serve` costs in throughput and memory, and how large `--report` gets.

    python benchmarks/serve.py [--rows N] [--pairs N]

Each pair times `monitor` on one Parquet file, from its start to its summary, without and then with `--serve`.
While it serves, a client asks each second for what an open dashboard asks for, and for /metrics.
"""

import argparse
import contextlib
import http.client
import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from threading import Event, Thread
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

FIELDS = 10
CHUNK_ROWS = 200_000
REPORT_ROWS = 10_000_000
CASES = {  # keys, and flags
    "1 key": (1, ["--ignore", "key,time"]),
    "1 key, --time": (1, ["--ignore", "key", "--time", "time"]),
    "1,000 keys": (1_000, ["--key", "key", "--ignore", "time"]),
    "10,000 keys": (10_000, ["--key", "key", "--ignore", "time"]),
}


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    views: int


def write_stream(path: Path, rows: int, keys: int) -> None:
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(FIELDS, FIELDS))
    with contextlib.ExitStack() as stack:
        writer = None
        for start in range(0, rows, CHUNK_ROWS):
            row = np.arange(start, min(start + CHUNK_ROWS, rows))
            values = mixing @ rng.normal(size=(FIELDS, len(row)))
            columns = {"key": row % keys, "time": (1_700_000_000 + row).astype("datetime64[s]")}
            table = pa.table(columns | {f"x{j}": column for j, column in enumerate(values)})
            writer = writer or stack.enter_context(pq.ParquetWriter(path, table.schema, use_dictionary=False))
            writer.write_table(table)


def look(url: str, done: Event, views: list[int]) -> None:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    while not done.wait(1):
        with contextlib.suppress(OSError, http.client.IncompleteRead):  # the run has just ended
            views.append(len(opener.open(f"{url}_dashboard/view").read()))
            opener.open(f"{url}metrics").read()


def monitor(path: Path, *flags: str) -> Run:
    command = [sys.executable, "-m", "streamrobust", "monitor", str(path), "--until-end", *flags]
    done, views, started = Event(), [], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        said = process.stderr.readline()
        if said.startswith("Dashboard"):
            Thread(target=look, args=(said.split()[-1], done, views)).start()
        for line in process.stderr:
            said, seconds = said + line, time.perf_counter() - started
        _, status, usage = os.wait4(process.pid, 0)
    done.set()
    if status:
        sys.exit(said)
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return Run(seconds, usage.ru_utime + usage.ru_stime, megabytes, len(views))


def compare(name: str, path: Path, flags: list[str], rows: int, pairs: int) -> None:
    runs = [(monitor(path, *flags), monitor(path, *flags, "--serve", "0")) for _ in range(pairs)]
    plain, served = (
        Run(*map(statistics.median, zip(*side, strict=True))) for side in zip(*runs, strict=True)
    )
    drop = statistics.median(1 - without.seconds / serving.seconds for without, serving in runs)
    print(
        f"| {name} | {rows / plain.seconds:,.0f} | {rows / served.seconds:,.0f} | {drop:.0%} "
        f"| {served.cpu_seconds / plain.cpu_seconds - 1:.0%} | {served.megabytes - plain.megabytes:,.0f} MB "
        f"| {served.views:.0f} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--only", choices=[*CASES, "report"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path, report = Path(folder, "stream.parquet"), Path(folder, "report.html")
        write_stream(path, 2_000, 1)
        monitor(path, "--key", "key", "--time", "time", "--report", str(report))  # compiles the kernels
        print("| Stream | Rows a second | With `--serve` | Drop | More CPU | More memory | Views served |")
        print("|---|---:|---:|---:|---:|---:|---:|")
        for name, (keys, flags) in CASES.items():
            if options.only in (None, name):
                write_stream(path, options.rows, keys)
                compare(name, path, flags, options.rows, options.pairs)
        for name in ("1 key", "1,000 keys") if options.only in (None, "report") else ():
            keys, flags = CASES[name]
            write_stream(path, REPORT_ROWS, keys)
            monitor(path, *flags, "--report", str(report))
            print(f"\nReport of {REPORT_ROWS:,} rows, {name}: {report.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
