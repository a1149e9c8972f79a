"""`--serve` and `--report` on the command line."""

import json
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

from streamrobust.cli import main
from tests.dashboard.support import PATIENCE, get, metrics, serving, wait_until


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    heat = np.random.default_rng(0).normal(60, 1, 2000).round(2).tolist()
    heat[700], heat[1500] = "broken", 95
    (path := tmp_path / "heat.csv").write_text("\n".join(map(str, ["heat", *heat, ""])))
    return path


@pytest.fixture
def command(monkeypatch, capfd):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["streamrobust", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code, *capfd.readouterr()

    return run


def test_the_dashboard_of_a_file_stays_up_until_ctrl_c(source):
    with serving("monitor", source, "--serve", 0, "--state", "state", "--rate", 1e-6) as (process, url):
        assert any("until Ctrl-C" in line for line in process.stderr)
        assert json.loads(get(f"{url}healthz")) == {"status": "finished"}
        samples = metrics(url)
    assert process.returncode == 0
    assert [samples[f"{name}_total"] for name in ("events", "dead_letters", "alerts")] == [2000, 1, 1]
    assert time.time() - samples["checkpoint_timestamp_seconds"] < PATIENCE


def test_ctrl_c_on_a_pipe_still_writes_the_report(source, tmp_path):
    with serving("monitor", "-", "--serve", 0, "--report", "run.html") as (process, url):
        process.stdin.write(source.read_text())
        process.stdin.flush()
        wait_until(lambda: metrics(url)["events_total"] == 2000)
    assert process.returncode == 130
    assert "packed-0" in (tmp_path / "run.html").read_text(encoding="utf-8")


def test_results_are_the_same_with_the_dashboard(source, command):
    plain = command("monitor", source, "--emit", "all")
    watched = command("monitor", source, "--emit", "all", "--serve", 0, "--until-end", "--report", "run.html")
    assert plain[:2] == watched[:2]
    assert (plain[0], plain[1].count("\n")) == (0, 2000)


def test_a_resumed_run_with_nothing_new_keeps_the_report(source, command, tmp_path):
    line, report = ("monitor", source, "--state", "state", "--report", "run.html"), tmp_path / "run.html"
    command(*line)
    first = report.read_bytes()
    assert "left as it was" in command(*line)[2]
    assert report.read_bytes() == first
    source.write_text(source.read_text() + "60\n61\n")
    assert "left as it was" not in command(*line)[2]
    assert report.read_bytes() != first


def test_a_port_in_use(source, command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        status, out, err = command("monitor", source, "--serve", port)
    assert (status, out) == (1, "")
    assert err.startswith(f"streamrobust: cannot listen on port {port} of 127.0.0.1: ")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--report", "heat.csv"], "must end in .html"),
        (["--report", "nowhere/run.html"], "there is no folder nowhere"),
        (["--host", "localhost"], "needs --serve"),
        (["--key-metrics", "100"], "needs --serve"),
    ],
)
def test_mistakes_are_refused_before_the_run(source, command, flags, message):
    status, out, err = command("monitor", source, *flags)
    assert (status != 0, out) == (True, "")
    assert message in err


def test_a_missing_extra_is_named_with_its_command(source):
    program = "import sys; sys.modules['plotly'] = None; from streamrobust.cli import main; main()"
    arguments = [sys.executable, "-c", program, "monitor", source, "--report", "run.html"]
    done = subprocess.run(arguments, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 1
    assert done.stderr.startswith("streamrobust: plotly is not installed")
    assert done.stderr.endswith('pip install ".[dashboard]"\n')


def test_the_demo_moves_and_has_faults_to_show():
    with serving("demo", "--serve", "--port", 0) as (process, url):
        wait_until(lambda: metrics(url)["keys"] == 12)
        first = json.loads(get(f"{url}_dashboard/view"))
        wait_until(lambda: metrics(url)["events_total"] > max(first["summary"]["rows"], 12 * 1900))
    assert process.returncode == 0
    assert {"outlier", "stuck", "missing"} <= {incident["kind"] for incident in first["incidents"]}
