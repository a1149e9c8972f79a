"""Labels that come early, late, twice, corrected or never."""

import json
from functools import partial

import numpy as np
import pytest

from streamrobust.learn import join
from streamrobust.linear_model import RobustClassifier
from streamrobust.monitor import Learner
from streamrobust_connectors import StreamError, run
from streamrobust_connectors.formats.messages import decode_messages
from tests.streaming import MONDAY, Kept, feed, feed_with_restarts


def batches(rows, size=10**6):
    messages = [json.dumps(row).encode() for row in rows]
    starts = range(0, len(rows), size)
    return [
        it for at in starts for it in decode_messages(messages[at : at + size], range(len(rows))[at:][:size])
    ]


@pytest.fixture
def lessons(monkeypatch):
    """The field `x` and the label of each row that a classifier learns, in order."""
    taught, learn = [], RobustClassifier._audit_learn_many

    def spy(model, X, y):
        taught.extend((x, label) for x, label in zip(X["x"].to_pylist(), y, strict=True) if label is not None)
        return learn(model, X, y)

    monkeypatch.setattr(RobustClassifier, "_audit_learn_many", spy)
    return taught


def event(id, minute=None):
    return {"id": id, "shop": "a", "x": id} | ({} if minute is None else {"at": MONDAY + 60 * minute})


def label(id, y):
    return {"id": id, "y": y}


def learner(**settings):
    return Learner(target="y", task="classification", id="id", key="shop", **settings)


def test_labels_may_be_early_late_repeated_or_corrected(lessons):
    rows = [label(2, "bad"), event(1), event(2), label(1, None), label(1, "ok"), label(1, "ok")]
    rows += [event(3), label(1, "bad"), label(9, "ok"), {"y": "ok"}]
    lines, rejects = feed(
        model := learner(), batches([row | {"shop": "a"} if i == 3 else row for i, row in enumerate(rows)])
    )
    assert [(line["row"], line["id"], line["target"]) for line in lines] == [
        (1, "1", None),
        (2, "2", "bad"),
        (6, "3", None),
    ]
    assert lessons == [(2, "bad"), (1, "ok"), (1, "bad")]
    assert rejects == [(9, "this label has no id")]
    assert "Labels: 2 joined to their events; 1 corrected an earlier one; 1 found no event" in model.summary()


def test_what_is_kept_is_bounded(lessons):
    rows = [*map(event, range(5)), *(label(id, "ok") for id in (4, 0, 10, 11, 12, 13)), event(10), event(13)]
    feed(model := learner(max_waiting=3), batches(rows))
    assert lessons == [(4, "ok"), (13, "ok")]
    assert "Note: 2 waits were cut short by --max-waiting 3." in model.summary()
    state = model._stages.gather[-1].state
    assert (len(state.waiting) + len(state.learned), list(state.early)) == (3, ["11", "12"])


def test_with_a_wait_each_event_is_learned_once_in_order_with_its_last_label(lessons):
    rows = [event(id, id) for id in range(20)]
    rows[8:8] = [label(3, "bad"), label(1, "bad"), label(1, "ok"), label(2, "ok"), label(2, "bad")]
    feed(model := learner(time="at", wait="10m", unlabelled="ok"), batches([*rows, label(0, "bad")]))
    assert lessons == [(id, "bad" if id in (2, 3) else "ok") for id in range(8)] + [(0, "bad")]
    assert "Events: 12 still wait; 5 got no label, and were learned as 'ok'" in model.summary()


@pytest.mark.parametrize("wrong", [-(10**7), 10**7])
def test_a_wrong_stamp_neither_ends_a_wait_nor_holds_up_the_others(lessons, wrong):
    rows = [event(id, wrong if id in (4, 5) else id) for id in range(30)]
    feed(learner(time="at", wait="10m", unlabelled="ok"), batches(rows[:12]), finish=False)
    assert lessons == []
    feed(learner(time="at", wait="10m", unlabelled="ok"), batches(rows), finish=False)
    assert lessons == [(id, "ok") for id in range(18)]


def test_without_an_id_a_blank_is_unlabelled_at_once(lessons):
    feed(
        Learner(target="y", task="classification", unlabelled=0),
        batches([{"x": 1}, {"x": 2, "y": 1}, {"x": 3, "y": ""}]),
    )
    assert lessons == [(1, "0"), (2, "1"), (3, "0")]


def frauds(count):
    """Return events, one a minute, and the labels of the frauds among them, up to an hour later."""
    rng = np.random.default_rng(0)
    risk, events, labels = rng.normal(size=count), [], []
    for id in range(count):
        events.append(event(id, id) | {"x": risk[id]})
        if rng.random() < 1 / (1 + np.exp(3 - 2 * risk[id])):
            labels.append(label(id, 1) | {"at": MONDAY + 60 * (id + int(rng.integers(1, 60))) + 30})
    return events, sorted(labels, key=lambda row: row["at"])


@pytest.mark.parametrize("ending", [{"wait": "1h", "time": "at"}, {"max_waiting": 60, "ignore": ["at"]}])
def test_where_only_frauds_are_labelled_the_chances_add_up(ending):
    events, labels = frauds(4000)
    rows, make = sorted(events + labels, key=lambda row: row["at"]), partial(Learner, target="y", id="id")
    lines, rejects = feed(model := make(unlabelled=0, **ending), batches(rows))
    assert model.model().models[""].n_downweighted < 40
    expected = sum(dict(line["probabilities"])["1"] for line in lines[2000:])
    assert (expected, rejects) == (pytest.approx(sum(it["id"] >= 2000 for it in labels), rel=0.15), [])
    assert feed_with_restarts(partial(make, unlabelled=0, **ending), batches(rows, 700))[0] == lines
    feed(unaware := make(), batches(rows[:500]))
    assert any("--unlabelled" in line for line in unaware.summary())


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_labels_from_a_second_file_come_at_their_times(tmp_path, lessons):
    events = write(tmp_path / "events.jsonl", [event(id, id) for id in range(20)])
    labels = [
        label(id, y) | {"at": MONDAY + 60 * at} for id, y, at in ((1, "c", 99), (2, "b", 9), (3, "a", 5))
    ]
    out, dead, model = Kept(), Kept(), learner(time="at", labels=True)
    run(model, events, out, labels=write(tmp_path / "labels.jsonl", [*labels, {"y": "a"}]), dead_letter=dead)
    assert [line["row"] for line in out.rows] == list(range(20))
    assert [len(line["probabilities"] or ()) > 0 for line in out.rows] == [False] * 7 + [True] * 13
    assert lessons[:3] == [(3, "a"), (2, "b"), (1, "c")]
    assert [letter["cause"] for letter in dead.rows] == ["in the labels: 'id' has no value"]


def test_daily_runs_learn_each_event_and_label_once(tmp_path):
    events, labels = frauds(900)
    for folder in ("events", "labels"):
        (tmp_path / folder).mkdir()

    def go(state):
        model = Learner(
            target="y", task="classification", id="id", time="at", wait="1h", unlabelled=0, labels=True
        )
        out = tmp_path / f"{state}.jsonl"
        run(
            model,
            tmp_path / "events",
            out,
            labels=tmp_path / "labels",
            state=tmp_path / state,
            checkpoint_every=70,
        )
        return out.read_text(), model.summary()

    for day in range(3):
        for name, rows in (("events", events), ("labels", labels)):
            write(
                tmp_path / name / f"{day}.jsonl", [it for it in rows if (it["at"] - MONDAY) // 18_000 == day]
            )
        daily = go("daily")
    assert daily == go("once")
    assert json.loads(daily[0].splitlines()[-1])["probabilities"].keys() == {"0", "1"}


def test_ending_a_stream_changes_no_state(tmp_path):
    """A label from after the last event is learned for the model that is saved, and is still to come."""
    labels = write(tmp_path / "labels.jsonl", [label(0, "ok") | {"at": MONDAY + 600}])
    run(
        model := learner(time="at", labels=True),
        write(tmp_path / "a.jsonl", [event(0, 0)]),
        Kept(),
        labels=labels,
    )
    head = model.snapshot().head
    assert model.model().models["a"].n_learned == model.model().models["a"].n_learned == 1
    assert model.snapshot().head == head


def test_too_many_labels_ahead_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(join, "MAX_READ_AHEAD", 3)
    labels = write(tmp_path / "labels.jsonl", [label(id, "ok") for id in range(4)])
    with pytest.raises(StreamError, match="more than 3 labels are ahead"):
        run(
            learner(labels=True, max_waiting=1),
            write(tmp_path / "a.jsonl", [event(0)]),
            Kept(),
            labels=labels,
        )


def test_waiting_events_follow_a_change_of_fields(lessons):
    first, second = learner(), learner(ignore=["a"])
    feed(first, batches([event(7) | {"a": 1}]), finish=False)
    second.restore(first.snapshot().head, [("a", first.part("a"))])
    feed(second, batches([label(7, "ok")]))
    assert lessons == [(7, "ok")]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"wait": "1h"}, "--wait needs --time"),
        ({"unlabelled": "ok"}, "how long a label may take"),
        ({"wait": "soon", "time": "at"}, "wait must be a length of time"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        learner(**settings)
