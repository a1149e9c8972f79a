"""Every public stream estimator, behind one interface. A new one needs a line in `CASES`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest

from streamrobust import anomaly, cluster, compose, drift, ensemble, kernel, metrics, preprocessing, stats
from streamrobust import linear_model as linear
from streamrobust import model_selection as selection

NAMES = ("heat", "load", "rpm")


@cache
def stream(rows, seed=0):
    """Return a table of three fields on raw units and a target, of which one in twenty is far off."""
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(rows, 3)) + rng.normal(size=(rows, 1))
    y = Z @ [2, -1, 0.5] + 0.5 * rng.normal(size=rows) + 40 * (rng.random(rows) < 0.05)
    X = (Z + np.array([8, -3, 20])) * [10, 0.01, 300]
    X.flags.writeable = y.flags.writeable = False
    return X, y


@dataclass(frozen=True)
class Case:
    """Reads a dict of fields and no target. The subclasses cover the other interfaces."""

    make: Callable
    reads_fields = True
    supervised = False

    @property
    def name(self):
        return type(self.make()).__name__

    def targets(self, y):
        return y.tolist()

    def events(self, rows, seed=0):
        X, y = stream(rows, seed)
        return list(
            zip([dict(zip(NAMES, row, strict=True)) for row in X.tolist()], self.targets(y), strict=True)
        )

    def learn(self, model, x, y, **w):
        model.learn_one(x, *[y] * self.supervised, **w)

    def ask(self, model, x, y):
        return model.predict_one(x)

    def many(self, model, X, y):
        """Learn a batch. Return each row's answer from just before it, where the estimator gives those."""
        return list(model.predict_learn_many(X, *[y] * self.supervised))

    def ask_many(self, model, X, y):
        return list(model.predict_many(X))

    def in_units(self, answer, factors):
        """Return the answer that is due when each field has been multiplied by its factor."""
        return answer

    def follow(self, model, events):
        answers = []
        for x, y in events:
            answers.append(self.ask(model, x, y))
            self.learn(model, x, y)
        return answers

    def trained(self, rows=700):
        model = self.make()
        for x, y in self.events(rows):
            self.learn(model, x, y)
        return model


class Regressor(Case):
    supervised = True


class Classifier(Regressor):
    def targets(self, y):
        return np.select([y < -1, y < 1], ["low", "mid"], "high").tolist()

    def ask(self, model, x, y):
        return model.predict_proba_one(x)

    def many(self, model, X, y):
        return self._by_class(model, model.predict_proba_learn_many(X, y))

    def ask_many(self, model, X, y):
        return self._by_class(model, model.predict_proba_many(X))

    def _by_class(self, model, table):
        return [dict(zip(model.classes, row, strict=True)) for row in np.asarray(table).tolist()]


class Detector(Case):
    def ask(self, model, x, y):
        return model.score_one(x, *[y] * self.supervised)

    def many(self, model, X, y):
        return list(model.score_learn_many(X, *[y] * self.supervised))

    def ask_many(self, model, X, y):
        return list(model.score_many(X, *[y] * self.supervised))


class SupervisedDetector(Detector):
    supervised = True


class LearnsInBatches:
    ask_many = None

    def many(self, model, X, y):
        model.learn_many(X, *[y] * self.supervised)


class Transformer(LearnsInBatches, Case):
    def ask(self, model, x, y):
        return model.transform_one(x)


class Reweighting(LearnsInBatches, Regressor):
    pass


class Filter(Detector):
    many = ask_many = None


class RegressorChoice(Regressor):
    many = ask_many = None


class ClassifierChoice(Classifier):
    many = ask_many = None


class Updated(Case):
    ask_many = None

    def learn(self, model, x, y):
        model.update(x)

    def ask(self, model, x, y):
        return model.get()

    def many(self, model, X, y):
        model.update_many(X)

    def in_units(self, answer, factors):
        return {name: value * factors[name] for name, value in answer.items()}


class Drift(Updated):
    def ask(self, model, x, y):
        return {"drift": model.drift_detected, "warning": model.warning_detected}

    in_units = Case.in_units


class Statistic(Updated):
    reads_fields = False
    supervised = True

    def learn(self, model, x, y):
        model.update(y)

    def many(self, model, X, y):
        model.update_many(y)


class Error(Statistic):
    def learn(self, model, x, y, **w):
        model.update(y, 1.0, **w)

    def many(self, model, X, y):
        model.update_many(y, np.ones(len(y)))


class LogLoss(Statistic):
    def targets(self, y):
        return (y > 0).tolist()

    def learn(self, model, x, y, **w):
        model.update(y, 0.7, **w)

    def many(self, model, X, y):
        model.update_many(y, np.full(len(y), 0.7))


def _rivals(learner):
    return [learner(l2=1.0, seed=0), learner(l2=1000.0, seed=0)]


CASES = [
    Statistic(stats.MedianOfMeans),
    Statistic(stats.HuberOfMeans),
    Statistic(stats.MEstimator),
    Statistic(stats.Scale),
    Updated(stats.MultivariateMean),
    Regressor(lambda: linear.RobustRegressor(seed=0)),
    Classifier(lambda: linear.RobustClassifier(seed=0)),
    Regressor(lambda: linear.MOMRegressor(seed=0)),
    Classifier(lambda: linear.MOMClassifier(seed=0)),
    Regressor(lambda: ensemble.BoostedRegressor(seed=0)),
    Classifier(lambda: ensemble.BoostedClassifier(seed=0)),
    Classifier(lambda: kernel.KernelClassifier(seed=0)),
    Detector(lambda: anomaly.RobustDetector(seed=0)),
    Detector(lambda: anomaly.SeriesDetector(seed=0)),
    SupervisedDetector(lambda: anomaly.ResidualDetector(seed=0)),
    Filter(lambda: anomaly.AlarmFilter(anomaly.RobustDetector(seed=0))),
    Drift(lambda: drift.MONK(seed=0)),
    Case(lambda: cluster.RobustKMeans(3, seed=0)),
    Transformer(lambda: preprocessing.RobustScaler(seed=0)),
    Reweighting(lambda: compose.Reweighted(linear.RobustRegressor(seed=0), seed=0)),
    Error(metrics.RobustMSE),
    Error(metrics.RobustMAE),
    LogLoss(metrics.RobustLogLoss),
    RegressorChoice(lambda: selection.TournamentRegressor(_rivals(linear.RobustRegressor))),
    ClassifierChoice(lambda: selection.TournamentClassifier(_rivals(linear.RobustClassifier))),
]


def each_case(applies=lambda case: True):
    return pytest.mark.parametrize("case", [c for c in CASES if applies(c)], ids=lambda case: case.name)


def flatten(answers):
    """Return answers as one array. A class that is not known yet counts as one with no chance."""
    if not isinstance(answers[0], dict):
        return np.array(answers, float)
    keys = sorted({key for answer in answers for key in answer}, key=str)
    return np.array([[answer.get(key, 0.0) for key in keys] for answer in answers], float)


def assert_same(found, expected):
    np.testing.assert_array_equal(flatten(found), flatten(expected))
