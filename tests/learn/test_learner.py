import re
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

import streamrobust
from streamrobust.learn import targets, tasks
from streamrobust.learn.model import merged
from streamrobust.linear_model import RobustClassifier, RobustRegressor
from streamrobust.monitor import Learner, Predictor
from streamrobust_connectors import Batch, StreamError
from tests.streaming import as_batches, feed, feed_with_restarts

EXTRA = {"taxi": 0, "van": 4, "limo": 20}


def trips(rows, seed=0):
    rng = np.random.default_rng(seed)
    km, car = rng.gamma(2, 4, rows), rng.choice(list(EXTRA), rows)
    fare = 3 + 2 * km + [EXTRA[kind] for kind in car] + rng.normal(0, 0.5, rows)
    tip = np.where(km + rng.normal(0, 0.5, rows) > 8, "yes", "no")
    return {"city": rng.choice(["Lyon", "Oslo"], rows), "km": km, "car": car, "fare": fare, "tip": tip}


def without(columns, *names):
    return {name: column for name, column in columns.items() if name not in names}


def with_late_labels(columns, target, delay):
    """Return columns in which each target comes `delay` events later, with nothing but its id."""
    events = pa.table(columns).to_pylist()
    labels = [{"id": i, target: event.pop(target)} for i, event in enumerate(events)]
    rows = [(i, event | {"id": i}) for i, event in enumerate(events)]
    rows += [(i + delay + 0.5, label) for i, label in enumerate(labels)]
    rows = [row for _, row in sorted(rows, key=lambda pair: pair[0])]
    return {name: [row.get(name) for row in rows] for name in [*columns, "id"]}


@pytest.mark.parametrize(("target", "kind"), [("fare", RobustRegressor), ("tip", RobustClassifier)])
def test_each_row_is_predicted_and_then_learned_by_its_own_key(target, kind):
    columns = {name: trips(400)[name].tolist() for name in ("city", "km", target)}
    columns[target][::7] = [None] * len(columns[target][::7])
    lines, _ = feed(Learner(target=target, key="city"), as_batches(columns, [5, 250]))
    models, right = {}, []
    for city, km, y in zip(*columns.values(), strict=True):
        right.append(models[city].predict_one({"km": km}) if city in models else None)
        if y is not None:
            models.setdefault(city, kind(seed=0)).learn_one({"km": km}, y)
    assert [line["prediction"] for line in lines] == right
    assert [line["target"] for line in lines] == columns[target]


def test_classes_that_differ_only_in_spelling_are_pointed_out():
    columns = {"km": [1.0, 9.0, 8.0] * 40, "tip": ["no", "yes", "YES"] * 40}
    feed(model := Learner(target="tip"), as_batches(columns))
    notes = [line for line in model.summary() if line.startswith("Note")]
    assert notes == ["Note: Some classes differ only in letter case or spacing: 'YES', 'yes'."]


def test_text_is_encoded_and_wrong_targets_do_no_harm():
    columns = without(trips(2000), "tip", "city") | {"receipt": [f"r{i}" for i in range(2000)]}
    columns["fare"][::10] = -9999
    feed(model := Learner(target="fare"), as_batches(columns))
    weights = model.model().models[""].weights
    assert sorted(weights) == ["car=limo", "car=taxi", "car=van", "km"]
    assert (weights["km"], weights["car=limo"] - weights["car=taxi"]) == pytest.approx((2, 20), rel=0.01)
    facts = dict(line.split(": ", 1) for line in model.summary())
    assert (facts["Text encoded"], facts["Not used (text)"]) == ("car", "receipt")
    assert 0.3 < float(facts["Last 1,999 predictions"].split()[-1]) < 0.6
    assert f"km {weights['km']:.4g}" in facts["Coefficients"]


@pytest.mark.parametrize(
    ("targets", "task"),
    [
        ([0.5, 1.5, 2.25], "regression"),
        ([3, 8, 21], "regression"),
        (list(range(200)), "regression"),
        ([0] * 300 + [0.3], "regression"),
        (["error", *map(str, range(50))], "regression"),
        ([0, 1, 1], "classification"),
        ([0] * 300 + [1], "classification"),
        ([1, 2, 3] * 50, "classification"),
        ([0, 1, 2] * 50, "classification"),
        ([0] * 88 + [1] * 8 + [2, 2, 2, 3], "regression"),
        (np.random.default_rng(0).poisson(2, 200).tolist(), "regression"),
        ([True, False], "classification"),
        (["+", "-", "none"], "classification"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_the_first_targets_tell_the_task(targets, task):
    lines, _ = feed(model := Learner(target="y"), as_batches({"x": range(len(targets)), "y": targets}))
    assert (model.model().task, len(lines)) == (task, len(targets))


def test_the_summary_stays_short_with_many_classes():
    feed(model := Learner(target="y"), as_batches({"x": range(60), "y": list("fedcba") * 10}))
    titles = [line.partition(":")[0] for line in model.summary()[-5:]]
    assert titles == [*(f"Coefficients for {label}" for label in "abcd"), "More coefficients"]


def test_a_given_task_holds_nothing_back():
    (batch,) = as_batches({"x": [1, 2, 3], "y": [0, 1, 1]})
    assert len(Learner(target="y").process(batch).output) == 0
    output = Learner(target="y", task="regression").process(batch).output
    assert output["target"].to_pylist() == [0.0, 1.0, 1.0]


def test_a_class_is_the_same_however_it_is_spelt():
    lines, _ = feed(
        Learner(target="y"), as_batches({"x": range(6), "y": ["1", "1.0", " 1", "TRUE", "true", "NA"]})
    )
    assert [line["target"] for line in lines] == ["1", "1", "1", "true", "true", None]


@pytest.mark.parametrize(
    ("task", "cause"), [("regression", "is not a number"), ("classification", "is over the limit")]
)
def test_a_target_that_cannot_be_used_rejects_its_row(monkeypatch, task, cause):
    monkeypatch.setattr(tasks, "MAX_CLASSES", 2)
    lines, (reject,) = feed(Learner(target="y", task=task), as_batches({"x": range(4), "y": list("01z1")}))
    assert ([line["row"] for line in lines], reject.position) == ([0, 1, 3], 2)
    assert reject.cause.startswith(f"'y' {cause}")


def test_a_stream_without_targets_is_refused(monkeypatch):
    columns = {"x": range(20), "y": pa.nulls(20)}
    with pytest.raises(StreamError, match="no row has a value of 'y'"):
        feed(Learner(target="y"), as_batches(columns))
    monkeypatch.setattr(targets, "MAX_HELD_ROWS", 10)
    with pytest.raises(StreamError, match="'y' has no value in the first 10 rows"):
        feed(Learner(target="y"), as_batches(columns), finish=False)


@pytest.mark.parametrize("target", ["fare", "tip"])
@pytest.mark.parametrize("id", [None, "id"])
def test_nothing_depends_on_batches_threads_or_restarts(monkeypatch, target, id):
    def make(threads=1):
        coverage = 0.8 if target == "fare" else None
        return Learner(target=target, key="city", id=id, max_waiting=12, coverage=coverage, threads=threads)

    monkeypatch.setattr("streamrobust.pipeline.threads.THREAD_ROWS", 5)
    rng, columns = np.random.default_rng(0), trips(400)
    columns[target] = [rng.choice([None, "odd"]) if rng.random() < 0.05 else str(y) for y in columns[target]]
    columns["km"] = ["far" if rng.random() < 0.02 else str(km) for km in columns["km"]]
    columns = with_late_labels(columns, target, 10) if id else columns
    whole = feed(model := make(), as_batches(columns))
    assert min(map(len, whole)) > 5
    assert feed(make(threads=2), as_batches(columns, [*range(50), *rng.integers(400, size=9)])) == whole
    *restarted, last = feed_with_restarts(
        make, as_batches(columns, [2, 7, 14, 25, *rng.integers(400, size=4)])
    )
    assert tuple(restarted) == whole
    assert last.summary() == model.summary()


def test_a_late_label_is_learned_with_its_event_when_it_comes():
    columns = without(trips(300), "car", "tip")
    late = with_late_labels(columns, "fare", 20)
    lines, rejects = feed(model := Learner(target="fare", key="city", id="id"), as_batches(late))
    models, right = {}, []
    for id, fare in zip(late["id"], late["fare"], strict=True):
        city, x = columns["city"][id], {"km": columns["km"][id]}
        if fare is None:
            right.append((str(id), models[city].predict_one(x) if city in models else None))
        else:
            waited = np.sum(columns["city"][id + 1 : id + 21] == city)
            models.setdefault(city, RobustRegressor(horizon=int(waited), seed=0)).learn_one(x, fare)
    assert ([(line["id"], line["prediction"]) for line in lines], rejects) == (right, [])
    judged = sum(prediction is not None for _, prediction in right)
    assert f"Last {judged} predictions" in "".join(model.summary())


@pytest.mark.parametrize(("target", "other"), [("fare", "tip"), ("tip", "fare")])
def test_a_saved_model_predicts_what_the_learner_would(target, other):
    model, fresh = Learner(target=target, key="city", ignore=[other]), without(trips(50, seed=1), target)
    feed(model, as_batches(trips(500)))
    loaded = streamrobust.loads(streamrobust.dumps(model.model()))
    fresh["car"][0] = "bus"
    lines, _ = feed(Predictor(loaded), as_batches(fresh, [20]))
    right = model.process(Batch(pa.record_batch(fresh), 500 + np.arange(50))).output
    assert [line["prediction"] for line in lines] == right["prediction"].to_pylist()


def test_predicting_needs_the_fields_and_a_known_key():
    feed(model := Learner(target="fare", key="city", ignore=["tip"]), as_batches(trips(200)))
    rows = pa.record_batch(
        {"City": ["Lyon", "Rome"], "KM": [10, 10], "car": ["limo", "van"], "fare": [43, 0]}
    )
    (line,), rejects = feed(predictor := Predictor(model.model()), as_batches(rows))
    assert line["prediction"] == pytest.approx(43, abs=1)
    assert rejects == [(1, "there is no model for the key: 'Rome'")]
    assert any(line.startswith("Last 1 predictions: MAE 0.") for line in predictor.summary())
    with pytest.raises(StreamError, match="there is no field 'km'"):
        Predictor(model.model()).process(Batch(rows.drop_columns("KM"), np.arange(2), fixed_columns=True))


def test_an_estimator_from_python_can_predict():
    model = RobustClassifier(seed=0)
    for x in range(100):
        model.learn_one({"x": x % 10}, x % 10 > 4)
    lines, _ = feed(Predictor(model), as_batches({"x": [1, 8]}))
    assert [line["prediction"] for line in lines] == ["false", "true"]


def test_models_of_partitions_are_pooled_unless_they_share_a_key():
    parts = []
    for city in ("Lyon", "Oslo"):
        feed(model := Learner(target="fare", key="city"), as_batches(trips(30) | {"city": [city] * 30}))
        parts.append(model.model())
    assert list(merged(parts).models) == ["Lyon", "Oslo"]
    with pytest.raises(ValueError, match="the same key"):
        merged(parts + parts[:1])


@pytest.mark.parametrize("pending", [range(50), range(0, 400, 2)])
def test_a_status_word_among_quantities_is_no_class(pending):
    columns = without(trips(400), "tip")
    columns["fare"] = ["pending" if i in pending else str(fare) for i, fare in enumerate(columns["fare"])]
    feed(processor := Learner(target="fare"), as_batches(columns))
    assert processor.model().models[""].weights["km"] == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_file_sorted_by_class_is_pointed_out(is_sorted):
    table = pa.table(without(trips(600), "fare"))
    table = table.sort_by("tip") if is_sorted else table
    feed(processor := Learner(target="tip"), as_batches(table.to_pydict(), [200, 400]))
    assert any("long runs" in line for line in processor.summary()) == is_sorted


def payments(rows, merchants=400, seed=0):
    """One merchant in twenty is risky."""
    rng = np.random.default_rng(seed)
    merchant = rng.integers(merchants, size=rows)
    fraud = rng.random(rows) < np.where(merchant % 20 == 0, 0.4, 0.01)
    return {"merchant": [f"m{it}" for it in merchant], "amount": rng.gamma(2, 30, rows), "fraud": 1 * fraud}


def fact(processor, name):
    return float(re.search(rf"{name} ([\d.]+)", "\n".join(processor.summary()))[1])


def test_a_column_with_hundreds_of_values_is_learned_saved_and_summarised():
    lines, _ = feed(learner := Learner(target="fraud"), as_batches(payments(12_000)))
    assert fact(learner, "AUC") == pytest.approx(auc(lines[-10_000:]), abs=0.0005)
    losses = [-np.log(dict(line["probabilities"])[line["target"]]) for line in lines[-10_000:]]
    assert fact(learner, "log loss") == pytest.approx(np.mean(losses), rel=0.001)
    assert "no better" not in "".join(learner.summary())
    fresh = payments(3000, merchants=401, seed=1)
    predictor = Predictor(streamrobust.loads(streamrobust.dumps(learner.model())))
    assert auc(feed(predictor, as_batches(fresh))[0]) > 0.78  # The true risks give about 0.83.
    rows = {"merchant": ["m20", "m21"], "amount": [60, 60]}
    risky, safe = feed(Predictor(learner.model(), explain=True), as_batches(rows))[0]
    assert risky["fields"][0]["field"] == "merchant"
    assert abs(risky["fields"][0]["contribution"]) > 1.5 > abs(safe["fields"][0]["contribution"])
    unknown = fresh["merchant"].count("m400")
    assert f"Rows with a text that the model does not know: merchant ({unknown})" in predictor.summary()


def auc(lines):
    return roc_auc_score([it["target"] for it in lines], [dict(it["probabilities"])["1"] for it in lines])


@pytest.mark.parametrize("id", [None, "id"])
def test_sparse_flags_do_not_depend_on_batches_or_restarts(id):
    make = partial(Learner, target="amount", id=id, coverage=0.9, weights=True)
    columns = with_late_labels(payments(500, 70), "amount", 30) if id else payments(500, 70)
    whole = feed(learner := make(), as_batches(columns))
    assert len(learner.model().models[""].weights) > 65
    assert feed_with_restarts(make, as_batches(columns, range(0, 500, 37)))[:2] == whole


def test_each_class_has_its_chance_from_the_row_after_its_first():
    columns = {"x": range(6), "y": ["b", "b", "a", "b", "c", "a"]}
    lines, _ = feed(Learner(target="y"), as_batches(columns))
    chances = [dict(line["probabilities"] or ()) for line in lines]
    assert ["".join(it) for it in chances] == ["", "b", "b", "ba", "ba", "bac"]
    assert sum(chances[-1].values()) == pytest.approx(1)
    assert chances[-1][lines[-1]["prediction"]] == lines[-1]["probability"]


@pytest.mark.parametrize("learner", ["linear", "boosted"])
def test_explaining_names_the_columns_and_changes_no_prediction(learner):
    columns = without(trips(400), "tip")
    columns["km"][-1], columns["car"][-1] = 2, "limo"
    plain, _ = feed(Learner(target="fare", learner=learner), as_batches(columns))
    lines, _ = feed(model := Learner(target="fare", learner=learner, explain=True), as_batches(columns))
    assert [without(line, "fields") for line in lines] == plain
    for line in (
        lines[-1],
        feed(Predictor(model.model(), explain=True), as_batches(columns, [399])[1:])[0][0],
    ):
        parts = {reason["field"]: reason["contribution"] for reason in line["fields"]}
        assert set(list(parts)[:2]) == {"car", "km"}
        assert -14 < parts["km"] < -7
        assert 10 < parts["car"] < 22


def test_a_count_that_began_like_classes_stops_the_run():
    counts = [0] * 95 + [1] * 5 + [0] * 200 + [1] * 20 + list(range(2, 12))
    columns = {"x": range(len(counts)), "y": counts}
    with pytest.raises(StreamError, match="pass --task regression"):
        feed(Learner(target="y"), as_batches(columns))
    assert len(feed(Learner(target="y", task="classification"), as_batches(columns))[0]) == len(counts)


@pytest.mark.parametrize(("target", "other"), [("fare", "tip"), ("tip", "fare")])
@pytest.mark.parametrize("learner", ["linear", "boosted"])
def test_learning_goes_on_from_a_saved_model_as_if_unbroken(target, other, learner):
    make, columns = partial(Learner, target=target, key="city", learner=learner), without(trips(500), other)
    columns["city"][:20], columns["city"][450:] = "Bern", "Rome"
    before, after = as_batches(columns, [300])
    whole, _ = feed(unbroken := make(), [before, after])
    feed(first := make(), [before])
    lines, _ = feed(second := Learner(model=streamrobust.loads(streamrobust.dumps(first.model()))), [after])
    assert lines == whole[300:]
    assert (
        sorted(second.model().models) == sorted(unbroken.model().models) == ["Bern", "Lyon", "Oslo", "Rome"]
    )
    with pytest.raises(ValueError, match="trained with key 'city', not 'car'"):
        Learner(model=first.model(), key="car")


@pytest.mark.parametrize("settings", [{"id": "id"}, {"horizon": 7}])
def test_trees_for_classes_get_a_horizon(settings):
    columns = without(trips(50), "fare")
    columns = with_late_labels(columns, "tip", 7) if "id" in settings else columns
    feed(
        model := Learner(target="tip", task="classification", learner="boosted", **settings),
        as_batches(columns),
    )
    assert model.model().models[""].horizon == 7


def test_an_estimator_from_python_goes_on_with_its_own_labels():
    model = RobustClassifier(seed=0)
    model.learn_many(pa.table({"x": [1, 2, 8, 9]}), [False, False, True, True])
    feed(learner := Learner(model=model, target="y"), as_batches({"x": [1, 8], "y": ["false", "TRUE"]}))
    trained = learner.model().models[""]
    assert (trained.classes, trained.n_learned, model.n_learned) == ([False, True], 6, 4)
