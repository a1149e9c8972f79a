"""Interrupts, threads, subclasses and changed parameters crash nothing, and corrupt nothing."""

import copy
import itertools
import pickle
import sys
import threading

import numpy as np
import pytest

from streamrobust import dumps, loads
from streamrobust.core.fields import Fields
from streamrobust.linear_model import RobustRegressor
from tests.conformance.cases import assert_same, each_case

with_table_of_names = each_case(
    lambda case: isinstance(getattr(getattr(case.make(), "_state", None), "fields", None), Fields)
)


def interrupted(call, line):
    """Raise KeyboardInterrupt at that line of a call, and tell whether the call got so far."""
    lines = itertools.count()

    def trace(frame, event, _):
        if event == "line" and next(lines) == line:
            raise KeyboardInterrupt
        return trace if "streamrobust" in frame.f_code.co_filename else None

    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


@with_table_of_names
def test_ctrl_c_while_a_field_and_a_class_arrive_corrupts_nothing(case):
    saved, events = dumps(case.trained(60)), case.events(3, seed=1)
    x, y = events[0][0] | {"new": 2.0}, "other" if isinstance(events[0][1], str) else 1.0
    for line in itertools.accumulate(itertools.count(1, 2), initial=0):
        model = loads(saved)
        if not interrupted(lambda: case.learn(model, x, y), line):  # noqa: B023
            break
        assert_same(case.follow(loads(dumps(model)), events), case.follow(model, events))
    assert line > 50


@with_table_of_names
def test_a_second_thread_is_refused_and_harms_nothing(case):
    model, events, errors = case.trained(60), case.events(400), []

    def work(name):
        for i, (x, y) in enumerate(events):
            try:
                case.learn(model, x | {f"{name}{i // 20}": 1.0}, y)
            except RuntimeError as error:
                errors.append(str(error))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        threads = [threading.Thread(target=work, args=name) for name in "ab"]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    finally:
        sys.setswitchinterval(interval)
    assert all("one call at a time" in error for error in errors)
    assert_same(case.follow(loads(dumps(model)), events[:5]), case.follow(model, events[:5]))


def test_another_threads_event_is_never_learned():
    model, errors = RobustRegressor(seed=0), []
    model.learn_one({"a": 1.0}, 1.0)
    model._state.fields.read({"a": 2.0})
    other = threading.Thread(target=model.predict_one, args=[{"a": 9.0}])
    other.start()
    other.join()
    with pytest.raises(RuntimeError, match="one call at a time"):
        model._learn(model._state, 2.0, 1.0)
    for _ in model._state.fields.plan(("a",), 1, None, True):
        with pytest.raises(RuntimeError, match="one call at a time") as refusal:
            model.predict_one({"a": 1.0})
        errors.append(refusal)
    assert (len(errors), model.n_learned, model.predict_one({"a": 1.0})) == (1, 1, 1.0)


def test_keys_and_values_that_meddle_crash_nothing():
    model, event = RobustRegressor(seed=0), {}
    model.learn_many(np.eye(3), [1, 2, 3])

    class Clearing(str):
        def __hash__(self):
            event.clear()
            return 0

    class Calling:
        def __float__(self):
            return model.predict_one({str(i): 1.0 for i in range(500)})

    event |= {Clearing("a"): 1e9 + len(event), 0: 2.5, 1: 3.5}
    assert np.isfinite([model.predict_one(event), model.predict_one({0: Calling(), 1: 2.0})]).all()


class Named(RobustRegressor):
    def __init__(self, name, **parameters):
        super().__init__(**parameters)
        self.name, self.notes = name, []


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_subclass_keeps_its_own_attributes(duplicate):
    model = Named("wear", l2=3.0, seed=0)
    model.learn_many(np.eye(3), [1, 2, 3])
    model.notes.append("checked")
    found = duplicate(model)
    assert (type(found), found.name, found.notes, found.l2) == (Named, "wear", ["checked"], 3.0)
    assert found.predict_one({0: 1}) == model.predict_one({0: 1})


def test_a_parameter_that_would_have_no_effect_cannot_be_set():
    model = RobustRegressor(l2=1.0)
    with pytest.raises(AttributeError, match="l2 is fixed"):
        model.l2 = 1e9
    with pytest.raises(ValueError, match="l2"):
        model.mutate({"l2": 1e9})
    assert (model.l2, model.clone({"l2": 1e9}).l2) == (1.0, 1e9)
