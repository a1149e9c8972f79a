"""What only a process of its own can show: pipes, signals and limits."""

import json
import resource
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

import pytest

from tests.streaming import pumps, write_csv

pytestmark = pytest.mark.slow

PROGRAM = [sys.executable, "-m", "streamrobust"]
PATIENCE = 300  # seconds; the first run compiles


def start(line, **options):
    return Popen([*PROGRAM, *line.split()], **{"stdout": PIPE, "stderr": PIPE, "text": True} | options)


def test_help_does_not_load_the_compiler():
    command = [sys.executable, "-X", "importtime", *PROGRAM[1:], "monitor", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert ("--dead-letter" in done.stdout, "typer" in done.stderr, "numba" in done.stderr) == (
        True,
        True,
        False,
    )


def test_a_live_pipe_alerts_at_once_and_ctrl_c_saves_the_state(command):
    with start("monitor - --rate 1e-6 --state state", stdin=PIPE) as child:
        child.stdin.write("".join(Path("pumps.csv").read_text().splitlines(True)[:2502]))
        child.stdin.flush()
        assert json.loads(child.stdout.readline())["row"] == 2500
        child.send_signal(signal.SIGINT)
        assert child.wait(PATIENCE) == 130
        assert "stopped, and the same command resumes" in child.stderr.read()
    assert "Rows: 2,501" in command("inspect state").out


def test_sigterm_keeps_an_earlier_model(command):
    command("learn pumps.csv --target heat --save model")
    earlier = Path("model").read_bytes()
    with start("learn - --target heat --save model", stdin=PIPE) as child:
        child.stdin.write("".join(Path("pumps.csv").read_text().splitlines(True)[:200]))
        child.stdin.flush()
        child.stdout.readline()
        child.terminate()
        assert child.wait(PATIENCE) == 130
        assert "This run's model is in model.partial" in child.stderr.read()
    assert (Path("model").read_bytes(), command("inspect model.partial").status) == (earlier, 0)


def test_a_closed_pipe_ends_the_run_quietly(command):
    with start("monitor pumps.csv --emit all") as child:
        child.stdout.readline()
        child.stdout.close()
        assert (child.wait(PATIENCE), child.stderr.read()) == (141, "")


@pytest.mark.parametrize("flags", ["", "--time at --every 1m"])
def test_killed_at_any_moment_the_output_is_that_of_an_unbroken_run(command, flags):
    write_csv(Path("long.csv"), pumps(30_000) | {"at": [1_700_000_000 + 2 * row for row in range(30_000)]})
    line, out = f"monitor long.csv --key pump {flags} --emit all --out", Path("out.csv")
    command(f"{line} whole.csv")
    line += " out.csv --state state --checkpoint-every 500"
    whole = Path("whole.csv").read_bytes()
    for share in (0.2, 0.5):
        with start(line, stderr=DEVNULL) as child:
            while child.poll() is None and not (out.exists() and out.stat().st_size > share * len(whole)):
                time.sleep(0.001)
            child.kill()
        assert child.returncode == -signal.SIGKILL
    assert "in earlier runs" in command(line).err
    assert out.read_bytes() == whole


@pytest.mark.parametrize(
    ("line", "kept", "message"),
    [
        ("monitor pumps.csv --emit all --out out.jsonl", "out.jsonl", "cannot write out.jsonl"),
        ("monitor pumps.csv --emit all --out out.parquet", "out.parquet", "cannot write out.parquet"),
        ("learn pumps.csv --target heat --save model", "model", "cannot write model"),
        ("monitor pumps.csv --state state", "state/checkpoint.db", "cannot save a checkpoint in state"),
    ],
)
def test_a_full_disk_loses_no_earlier_result(command, line, kept, message):
    command(line)
    before = Path(kept).read_bytes()
    with Path("pumps.csv").open("a") as file:
        file.write("p0,50,70,1500\n")
    full = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (8000, 8000))  # writes past it fail
    with start(line, stdout=DEVNULL, preexec_fn=full) as child:
        assert message in child.stderr.read().splitlines()[-1]
    assert (child.returncode, Path(kept).read_bytes()) == (1, before)
    assert command(line).status == 0
