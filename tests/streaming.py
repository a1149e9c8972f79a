"""What the tests of connectors, processors and commands share."""

from itertools import pairwise

import numpy as np
import pyarrow as pa

from streamrobust_connectors import Batch, Result, Snapshot, run

HOUR = 3600
MONDAY = 1_704_067_200


class Kept:
    """A sink that keeps its rows."""

    def __init__(self):
        self.rows = []

    def write(self, rows):
        self.rows += rows.to_pylist()

    def mark(self):
        return None

    def close(self, ok):
        pass


class Counter:
    """A processor with no statistics: it passes rows on, with a count that only saved state gets right."""

    def __init__(self, name="counter"):
        self.name, self.count = name, 0

    def settings(self):
        return {"name": self.name}

    def process(self, batch):
        counts = self.count + np.arange(len(batch.positions))
        self.count += len(counts)
        columns = dict(zip(batch.rows.schema.names, batch.rows.columns, strict=True))
        return Result(pa.record_batch({"row": batch.positions, "count": counts} | columns), batch.rejects)

    def finish(self):
        return Result(pa.record_batch({"row": pa.array([], pa.int64())}))

    def snapshot(self):
        return Snapshot(b"head", ["count"])

    def part(self, name):
        return b"count=%d" % self.count

    def restore(self, head, parts):
        self.count = int(dict(parts)["count"][6:])

    def summary(self):
        return []


def run_file(processor, path, **options):
    """Return the output lines and the dead letters."""
    out, dead = Kept(), Kept()
    run(processor, path, out, dead_letter=dead, **options)
    return out.rows, dead.rows


def as_batches(table, cuts=()):
    """Cut a table or a dict of columns into batches at the given rows."""
    (rows,) = pa.table(table).combine_chunks().to_batches()
    bounds = sorted({0, *map(int, cuts), len(rows)})
    return [Batch(rows[a:b], np.arange(a, b)) for a, b in pairwise(bounds)]


def feed(processor, batches, *, finish=True):
    """Return the output lines and the rejects."""
    results = [processor.process(batch) for batch in batches] + ([processor.finish()] if finish else [])
    lines = [line for result in results for line in result.output.to_pylist()]
    return lines, [reject for result in results for reject in result.rejects]


def feed_with_restarts(make, batches):
    """Like `feed`, with a new processor restored from saved state for every batch. Return the last too."""
    processor, parts, lines, rejects = make(), {}, [], []
    for batch in batches:
        found = feed(processor, [batch], finish=False)
        lines, rejects = lines + found[0], rejects + found[1]
        head, changed = processor.snapshot()
        parts |= {name: processor.part(name) for name in changed}
        processor = make()
        processor.restore(head, [(name, data) for name, data in parts.items() if data is not None])
    return lines + feed(processor, [])[0], rejects, processor


def pumps(rows, *, keys=2, seed=0):
    """Columns of readings in which heat follows load, with two decimals."""
    rng = np.random.default_rng(seed)
    load = rng.normal(50, 10, rows)
    return {
        "pump": np.array([f"p{key}" for key in rng.integers(keys, size=rows)], object),
        "load": load.round(2),
        "heat": (load + rng.normal(20, 1, rows)).round(2),
        "rpm": rng.normal(1500, 200, rows).round(2),
    }


def write_csv(path, columns):
    cells = zip(*(list(column) for column in columns.values()), strict=True)
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in [columns, *cells]))
    return path


def first_critical(lines):
    """Return the pages among the lines of `--emit incidents`: each group's first critical record."""
    first = {}
    for line in lines:
        if line["severity"] == "critical":
            first.setdefault(line["group"], line)
    return list(first.values())
