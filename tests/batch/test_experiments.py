"""Small seeded versions of the experiments in benchmarks/papers."""

import re
import sys

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from benchmarks.papers import __main__ as command
from benchmarks.papers import classification, discrepancy, means, regression
from benchmarks.papers.classification import pooled
from streamrobust.batch import MOMClassifier, RobustRiskClassifier


@pytest.mark.parametrize(
    ("outlier", "ruined"), [("n²", set()), ("n⁵", {"polynomial"}), ("exp(n²/1000)", {"polynomial", "catoni"})]
)
def test_which_estimators_survive_which_outlier(outlier, ruined):
    errors = means.errors_with_one_outlier(outlier, 560, runs=5)
    assert {name for name, error in errors.items() if error > 0.5} == ruined


def test_lepski_wants_a_large_t_on_clean_data_and_a_small_one_on_dirty():
    clean, dirty = (means.lepski_errors(name, runs=20)[0] for name in ("Pareto(3)", "Pareto(5), 5% at 10"))
    assert clean["t = 5"].mean() < clean["t = 0.1"].mean() < clean["median"].mean()
    assert dirty["t = 0.1"].mean() < dirty["median"].mean() < dirty["t = 5"].mean()


def test_high_dimensions():
    assert means.gaussian_error(10_000, runs=1)[0] < means.hanson_wright(10_000)
    errors = {name: np.median(runs) for name, runs in means.skewed_errors(runs=3).items()}
    assert errors["mean"] > errors["coordinate median"] > errors["Huber"] + 0.5
    assert errors["HOME"] < errors["mean of the inliers"] + 0.7


@pytest.mark.parametrize(("name", "model"), classification.toy_models().items())
def test_thirty_outliers_at_one_point(name, model):
    accuracy = np.median(classification.toy_accuracies(model, runs=3))
    assert accuracy < 0.78 if name in ("perceptron", "logistic regression") else accuracy > 0.8


def test_accuracy_steps_up_by_sixty_blocks():
    few, enough = (classification.toy_accuracies(pooled(MOMClassifier, k), runs=5).mean() for k in (15, 60))
    assert few < 0.8 < 0.875 < enough


def test_outliers_have_the_lowest_depth():
    depth = classification.toy_depth()
    assert np.mean(depth[:600] > depth[600:].max()) > 0.95


def test_the_rate_is_fast_on_two_gaussians():
    small, large = classification.excess_risks("two Gaussians", [100, 3000], runs=20)
    assert -1.3 < np.log(large / small) / np.log(30) < -0.75


def test_moons():
    def accuracy(model, share):
        return np.median(classification.moon_accuracies(model, 1000, share, runs=3))

    benchmark = accuracy(LogisticRegression(C=1000), 0)
    huber, median = pooled(RobustRiskClassifier, 700), pooled(MOMClassifier, 700, max_iter=200)
    assert min(accuracy(huber, 0), accuracy(huber, 0.1)) > benchmark - 0.01
    assert accuracy(huber, 0.1) > accuracy(median, 0.1) > accuracy(LogisticRegression(C=1000), 0.1) + 0.1


@pytest.mark.parametrize(
    ("outliers", "resist"),
    [("response", {"Huber regression", "Algorithm 3"}), ("predictor", {"Algorithm 3"})],
)
def test_both_kinds_of_outlier_on_a_line(outliers, resist):
    errors = {
        name: regression.line_errors(model, outliers, 3) for name, model in regression.line_models().items()
    }
    assert {name for name, runs in errors.items() if runs.max() < 1.1} == resist


def test_fresh_blocks_beat_fixed_ones():
    fixed, fresh = (
        regression.partition_errors(partition, runs=30).mean() for partition in ("fixed", "fresh")
    )
    assert fresh - 1 < (fixed - 1) / 1.5


@pytest.mark.parametrize("setting", discrepancy.SETTINGS[:2])
@pytest.mark.parametrize("kernel", discrepancy.KERNELS)
@pytest.mark.parametrize("method", discrepancy.METHODS)
def test_monk_finds_the_true_discrepancy(setting, kernel, method):
    error = np.median(discrepancy.mmd_errors(kernel, setting, method, 400, runs=3))
    ruined = (setting, kernel, method) == ("Gaussian with outliers", "quadratic", "u-statistic")
    assert error > 1000 if ruined else error < 0.35


def test_bcd_beats_the_u_statistic_on_heavy_tails():
    bcd, plain = (
        discrepancy.mmd_errors("quadratic", "Pareto", m, 300, runs=15) for m in ("bcd", "u-statistic")
    )
    assert np.median(bcd) < np.median(plain)


def test_the_page_has_a_table_for_each_experiment():
    page = (command.RESULTS / "README.md").read_text("utf-8")
    assert set(re.findall(r"<!-- (\w+) -->\n\| Quantity", page)) == {*command.GENERATED, *command.REAL}


def test_the_command_fills_in_one_table_and_draws_its_figure(tmp_path, monkeypatch, capsys):
    page, rest = tmp_path / "README.md", "<!-- end -->\nText.\n<!-- toy -->\nold\n<!-- end -->\n"
    page.write_text(f"<!-- depth -->\n{rest}")
    monkeypatch.setattr(command, "RESULTS", tmp_path)
    monkeypatch.setattr(sys, "argv", ["papers", "depth"])
    for _ in range(2):
        command.main()
        assert page.read_text("utf-8").count("Most visits to an outlier") == 1
        assert page.read_text("utf-8").endswith(f"(depth.png)\n{rest}")
    assert (tmp_path / "depth.png").read_bytes().startswith(b"\x89PNG")

    monkeypatch.setattr(sys, "argv", ["papers", "htru2", "--data", str(tmp_path)])
    with pytest.raises(SystemExit):
        command.main()
    assert "no htru2.parquet or htru2.csv" in capsys.readouterr().err
