"""Record a fleet's checkpoint with open incidents: `python -m tests.saved.record_incidents`.

Its pages are undelivered. The folder of a version that has been released is never written again.
"""

import json
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import streamrobust
from tests.connectors.servers import Server

HOSTS, TURNS, CHECKPOINTED = 8, 700, 400
FAULTS = range(320, 460)  # The turns in which h0 is slow, h1 is stuck and h2 is silent.
LATER = range(600, 610)  # Those in which h3 is slow.
COMMAND = "monitor source.jsonl --key host --time at --emit incidents --out out.jsonl --state state"


def source(turns):
    """Every host has a blip now and then, which is routine in the fleet but a page for a host alone."""
    rng, lines = random.Random(0), []
    for turn in range(turns):
        for host in range(HOSTS):
            ms, net = rng.gauss(50, 1), rng.gauss(1000, 20) + 5e4 * (rng.random() < 0.03)
            ms *= 5 if (host == 0 and turn in FAULTS) or (host == 3 and turn in LATER) else 1
            ms = 50.5 if host == 1 and turn in FAULTS else ms
            event = {
                "at": 1_700_000_000 + 60 * turn,
                "host": f"h{host}",
                "ms": round(ms, 3),
                "net": round(net, 1),
            }
            lines += [] if host == 2 and turn in FAULTS else [json.dumps(event) + "\n"]
    return "".join(lines)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Server(lambda request: (503, {})) as server:
        # A checkpoint holds its source's whole path, so the run is in a scratch folder.
        paging = ["--notify", server.url, "--notify-history", "all"]
        Path(scratch, "source.jsonl").write_text(source(CHECKPOINTED))
        for more in (paging, ["--state", "unused", "--out", "unused.jsonl", "--save", "fleet.model"]):
            subprocess.run(
                [sys.executable, "-m", "streamrobust", *COMMAND.split(), *more], cwd=scratch, check=True
            )
        left_out = shutil.ignore_patterns("source.jsonl", "unused*", "lock")
        shutil.copytree(
            scratch, Path(__file__).parent / "incidents" / streamrobust.__version__, ignore=left_out
        )
