import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a script with no arguments in an empty folder, and return its variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["example"])
    return lambda name: runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def test_one_spike_ruins_only_the_plain_pipeline(run, capsys):
    run("one_spike.py")
    lines = capsys.readouterr().out.splitlines()[1:]
    (before, spiked, dirty), *ours = [[float(error) for error in line.split()[-3:]] for line in lines]
    assert spiked > 3 * before
    assert dirty > 10 * before
    assert len(ours) == 2
    assert max(map(max, ours)) < 1.15 * before
    assert Path("one_spike.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", sorted({path.name for path in EXAMPLES.glob("*.py")} - {"one_spike.py"}))
@pytest.mark.slow
def test_every_other_example_runs_and_reports(name, run, capsys):
    run(name)
    assert capsys.readouterr().out.strip()
