"""Made-up results for a dashboard, and the command line as a process."""

import base64
import gzip
import json
import re
import signal
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager

import msgspec
import numpy as np

from streamrobust.dashboard.points import Points
from streamrobust.dashboard.views import Views
from streamrobust.monitor import Incident, Scored

THRESHOLD = 3.0
PATIENCE = 180  # seconds, which a first run may spend compiling
COMMAND = [sys.executable, "-m", "streamrobust"]

_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def show(dashboard, values, scores=None, *, keys=("",), first=0, **more):
    """Give a dashboard rows, in equal parts for each key. By default an alert blames the first field."""
    values = np.column_stack([np.asarray(values, float)])
    each = len(values) // len(keys)
    shares = np.zeros(values.shape)
    shares[:, :1] = 1
    defaults = {
        "keys": list(keys),
        "bounds": each * np.arange(len(keys) + 1),
        "positions": first + np.arange(len(values)),
        "partition": None,
        "times": None,
        "names": tuple(f"x{j}" for j in range(values.shape[1])),
        "values": values,
        "expected": np.zeros(values.shape),
        "shares": shares,
        "forecasts": None,
        "margins": None,
        "scores": np.ones(len(values)) if scores is None else np.asarray(scores, float),
        "threshold": THRESHOLD,
        "incidents": [],
        "evicted": [],
        "categories": {},
        "rare": {},
        "every": None,
        "key_columns": (),
    }
    dashboard.on_scored(Scored(**defaults | more))
    dashboard.catch_up()


def latest_rows(dashboard, key=""):
    return Points.of_rows(dashboard.history.latest(dashboard.keys.slots[key]), THRESHOLD)


def record(key, status, row, *, number=1, kind="outlier", peak=5.0, severity="warning", **more):
    """Make a record, whose id is its key and its number. By default it is its own group."""
    end, start, id = None if status == "open" else row, more.pop("start_row", row), f"{key}#{number}"
    names = {"key": key, "id": id, "group": id, "incident": number}
    places = {"row": row, "start": start, "end": end, "start_row": start, "end_row": end}
    state = {"status": status, "kind": kind, "first_kind": kind, "severity": severity}
    facts = {"alerts": 1, "peak_score": peak, "fields": [{"field": "x0", "value": 9.0, "expected": 0.0}]}
    return msgspec.convert(names | places | state | facts | more, Incident)


def overview(dashboard, recent=True, **more):
    return Views(dashboard, recent=recent).overview(**more)


def detail(dashboard, key="", recent=False, **more):
    return Views(dashboard, recent=recent).detail(key, **more)


def unpacked(path, name):
    """Return a block of a report."""
    packed = re.search(f'id="packed-{name}">([^<]*)', path.read_text(encoding="utf-8"))[1]
    return json.loads(gzip.decompress(base64.b64decode(packed)))


def get(url, **request):
    with _opener.open(urllib.request.Request(url, **request), timeout=PATIENCE) as response:
        return response.read().decode()


def metrics(url):
    """Return each sample's value, by its name and labels as they are written."""
    samples = (
        line.rpartition(" ") for line in get(f"{url}metrics").splitlines() if line.startswith("stream")
    )
    return {name.removeprefix("streamrobust_"): float(value) for name, _, value in samples}


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


@contextmanager
def serving(*arguments):
    """Start a command that serves, and yield it with its address. Ctrl-C ends it."""
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, *map(str, arguments)], text=True, **streams) as process:
        try:
            line = process.stderr.readline()
            assert line.startswith("Dashboard: http://127.0.0.1:"), line + process.stderr.read()
            yield process, line.split()[-1]
            process.send_signal(signal.SIGINT)
            process.wait(PATIENCE)
        finally:
            process.kill()
