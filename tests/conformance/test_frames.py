"""Frames and columns as other libraries hand them over."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from river import feature_extraction

from streamrobust import cluster, compose, dumps, linear_model, metrics


@pytest.mark.parametrize("learner", [linear_model.RobustRegressor, linear_model.RobustClassifier])
def test_a_sparse_frame_is_the_loop_over_what_it_stores(learner):
    rng = np.random.default_rng(0)
    texts = pd.Series([" ".join(f"w{i}" for i in words) for words in rng.integers(0, 400, (300, 6))])
    X, y = feature_extraction.BagOfWords().transform_many(texts), rng.integers(0, 2, 300).tolist()
    X["length"] = rng.integers(0, 3, 300)
    batched, looped, answers = learner(seed=0), learner(seed=0), []
    for row, target in zip(X.to_numpy().tolist(), y, strict=True):
        x = {name: value for name, value in zip(X, row, strict=True) if value or name == "length"}
        answers.append(looped.predict_one(x))
        looped.learn_one(x, target)
    assert batched.predict_learn_many(X, y).tolist() == answers
    assert dumps(batched) == dumps(looped)


@pytest.mark.parametrize("column", [list, pa.array, pl.Series])
def test_whole_labels_stay_whole_beside_a_missing_one(column):
    model = compose.Reweighted(linear_model.RobustClassifier(seed=0), seed=0)
    model.learn_many(np.eye(3), column([1, None, 2]))
    assert repr(model.model.classes) == "[1, 2]"


def test_a_table_of_labels_is_refused():
    with pytest.raises(ValueError, match="'y' must have one dimension"):
        linear_model.RobustClassifier().learn_many(np.eye(3), np.ones((3, 1)))


def test_the_log_loss_takes_a_frame_of_probabilities():
    metric = metrics.RobustLogLoss()
    metric.update_many(["ham", "spam"], pd.DataFrame({"ham": [0.8, 0.2], "spam": [0.2, 0.8]}))
    assert metric.get() == pytest.approx(-np.log(0.8))


def test_clusters_keep_the_index_of_a_frame():
    X = pd.DataFrame({"watts": [60.0, 2000.0]}, index=["lamp", "kettle"])
    assert list(cluster.RobustKMeans(2, seed=0).predict_learn_many(X).index) == ["lamp", "kettle"]


def test_the_index_that_pandas_gives_to_arrow_is_no_field():
    X = pd.DataFrame({"watts": [60.0, 2000.0, 5.0]}, index=[9, 2, 4])
    model = linear_model.RobustRegressor(seed=0)
    model.learn_many(pa.table(X), [1, 2, 3])
    assert list(model.weights) == ["watts"]


def test_an_array_for_a_model_that_learned_names_gets_a_warning():
    X = pd.DataFrame({"watts": [60.0, 2000.0, 5.0]})
    model = linear_model.RobustRegressor(seed=0)
    model.learn_many(X, [1, 2, 3])
    with pytest.warns(UserWarning, match="it has learned 'watts', for example, and was given 0"):
        model.predict_many(X.to_numpy())
