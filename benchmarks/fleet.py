"""A live fleet: each batch brings one row of 10 fields for each key, and a page must not wait long.

    python benchmarks/fleet.py [KEYS...]

By default it runs 10,000 keys and ten times as many, which takes about 8 GB. After two hours of history, in
steps of a minute, one key fails in every fifth step. The time to a page runs from handing the monitor that
step's rows to getting the critical record back. Memory is the process's peak.
"""

import resource
import statistics
import sys
import time

import numpy as np
import pyarrow as pa
from monitor import alone, half_space_trees

FIELDS = 10
HISTORY, LIVE, FAULT_EVERY = 120, 30, 5  # in steps


def measure(keys: int) -> tuple[float, float, float, float]:
    """Return the median seconds of a step and to a page, the speed over the peer's, and the peak MB."""
    from streamrobust.monitor import Monitor
    from streamrobust_connectors import Batch

    rng, hosts = np.random.default_rng(0), pa.array([f"host-{i}" for i in range(keys)])
    monitor = Monitor(key="host", time="at", emit="incidents", max_keys=keys)
    steps, pages, busy = [], [], []
    for step in range(HISTORY + LIVE):
        values = 100 + rng.normal(size=keys) + rng.normal(size=(FIELDS, keys))
        fails = step >= HISTORY and step % FAULT_EVERY == 0
        if fails:
            values[step // FAULT_EVERY % FIELDS, step] *= 20
        columns = {"host": hosts, "at": np.full(keys, 1_700_000_000 + 60 * step)}
        rows = pa.record_batch(columns | {f"x{j}": column for j, column in enumerate(values)})
        started, used = time.perf_counter(), time.process_time()
        monitor.process(Batch(rows, np.arange(step * keys, (step + 1) * keys)))
        steps.append(time.perf_counter() - started)
        busy.append(time.process_time() - used)
        if fails:
            paged = [record.key for record in monitor.latest_incidents() if record.severity == "critical"]
            if f"host-{step}" not in paged:
                raise SystemExit(f"step {step} should have paged for host-{step}, and paged for {paged}")
            pages.append(steps[-1])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    step_time, page_time, own = map(statistics.median, (steps[HISTORY:], pages, busy[HISTORY:]))
    return step_time, page_time, keys / own / half_space_trees(), peak / 1e6


def main() -> None:
    print("| Keys | Seconds for a step | Seconds to a page | Times HalfSpaceTrees | Peak memory, MB |")
    print("|--:|--:|--:|--:|--:|")
    for keys in map(int, sys.argv[1:] or (10_000, 100_000)):
        step, page, ratio, peak = alone(measure, keys)
        print(f"| {keys:,} | {step:.2f} | {page:.2f} | {ratio:.1f} | {peak:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
