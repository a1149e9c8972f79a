"""The unit, the route and the rules in docs/running.md pass their own tools."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.connectors.servers import tool

PAGE = (Path(__file__).parents[1] / "docs" / "running.md").read_text(encoding="utf-8")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def block(start):
    return re.search(rf"^```\w+\n({re.escape(start)}.*?)^```", PAGE, re.MULTILINE | re.DOTALL)[1]


def run(program, *args):
    done = subprocess.run([tool(program), *args], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_the_unit():
    unit = block("[Unit]").replace("/opt/streamrobust/bin/streamrobust", sys.executable)
    Path("streamrobust.service").write_text(unit)
    assert "streamrobust.service" not in run("systemd-analyze", "verify", "./streamrobust.service").stderr


def test_the_route():
    Path("routes.yml").write_text(block("route:"))
    assert "SUCCESS" in run("amtool", "check-config", "routes.yml").stdout


def test_the_rule_fires_when_rows_stop_and_not_before():
    Path("rules.yml").write_text(block("groups:"))
    stalled = {
        "exp_labels": {"job": "streamrobust", "severity": "critical"},
        "exp_annotations": {"summary": "The monitor has read no row for ten minutes."},
    }
    case = {
        "interval": "1m",
        "input_series": [
            {"series": 'streamrobust_events_total{job="streamrobust"}', "values": "0+9x20 180x20"}
        ],
        "alert_rule_test": [
            {"eval_time": "25m", "alertname": "SourceStalled", "exp_alerts": []},
            {"eval_time": "35m", "alertname": "SourceStalled", "exp_alerts": [stalled]},
        ],
    }
    Path("cases.yml").write_text(json.dumps({"rule_files": ["rules.yml"], "tests": [case]}))
    assert "SUCCESS" in run("promtool", "test", "rules", "cases.yml").stdout
