import re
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


def test_late_labels_teach_the_true_fares(run, capsys):
    run("delayed_labels.py")
    printed = capsys.readouterr().out
    assert "Labels: 5,000 joined to their events\nEvents: 0 still wait" in printed
    assert float(re.search(r"Coefficients: .* km ([\d.]+)", printed)[1]) == pytest.approx(2, abs=0.01)
    assert 0.38 < float(re.search(r"miss the true fare by ([\d.]+);", printed)[1]) < 0.45


@pytest.mark.slow
def test_prices_beat_the_forest_and_survive_dirt(run, capsys):
    run("prices.py")
    lines = capsys.readouterr().out.replace(",", "").splitlines()[1:]
    (clean, dirty), (forest, dirty_forest) = [map(float, line.split()[-2:]) for line in lines]
    assert 10_000 < clean < 0.4 * forest  # The noise alone gives about 12,000.
    assert dirty < 1.3 * clean
    assert dirty_forest > 10 * dirty


@pytest.mark.slow
def test_robust_pipelines_keep_their_clean_scores_on_real_data(run, capsys):
    run("real_data.py")
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()[1:]]
    assert len(rows) == 4
    for title, *scores in rows:
        plain, robust, plain_dirty, robust_dirty = (
            1 - float(score) if title.endswith("accuracy") else float(score) for score in scores
        )
        assert 0 < max(robust, robust_dirty) < 1.15 * plain
        assert plain_dirty > 2 * plain


def test_every_example_is_checked():
    checked = re.findall(r'run\("(\w+\.py)"\)', Path(__file__).read_text(encoding="utf-8"))
    assert set(checked) == {path.name for path in EXAMPLES.glob("*.py")}
