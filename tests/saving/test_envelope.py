import hashlib
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from river import linear_model

from streamrobust import FormatError, dumps, load, loads, save, stats
from streamrobust.linear_model import RobustClassifier
from streamrobust.monitor import MonitorModel
from streamrobust.saving import envelope as saving
from tests.conformance.cases import CASES
from tests.conformance.mutants import signed


@pytest.fixture
def data():
    mean = stats.MedianOfMeans(window=60)
    mean.update_many(np.arange(100))
    return dumps(mean)


def test_every_truncation_and_every_altered_byte_is_refused(data):
    for i in range(len(data)):
        with pytest.raises(FormatError, match=r"cut short|not saved by streamrobust"):
            loads(data[:i])
        with pytest.raises(FormatError, match=r"damaged|not saved by streamrobust"):
            loads(data[:i] + bytes([data[i] ^ 1]) + data[i + 1 :])


def test_altered_bytes_with_a_good_checksum_are_refused_or_open(data):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(2000):
        body = np.frombuffer(data[:-32], np.uint8).copy()
        body[rng.integers(len(body), size=2)] = rng.integers(256, size=2)
        try:
            loads(body.tobytes() + hashlib.sha256(body).digest()).get()
        except FormatError:
            refused += 1
    assert 1000 < refused < 2000


@pytest.mark.slow
def test_altered_values_with_a_good_checksum_crash_nothing():
    done = subprocess.run([sys.executable, "-m", "tests.conformance.mutants"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    assert len(done.stdout.splitlines()) == len(CASES)


def test_a_newer_version_is_refused_by_name(data, tmp_path, monkeypatch):
    model = loads(data)
    with monkeypatch.context() as patch:
        patch.setattr(saving, "FORMAT_VERSION", 99)
        patch.setattr("streamrobust.saving.estimators.FORMAT_VERSION", 99)
        save(model, tmp_path / "future.model")
        pickled = pickle.dumps(model)
    with pytest.raises(FormatError, match=r"future\.model has format version 99.*newer streamrobust"):
        load(tmp_path / "future.model")
    with pytest.raises(FormatError, match="format version 99"):
        pickle.loads(pickled)


@pytest.mark.parametrize(
    "name", ["os.system", "core.saving", "stats.Nothing", "...stats", "datasets.Regression"]
)
def test_only_estimators_can_be_named(name):
    with pytest.raises(FormatError, match="this release has no"):
        loads(signed(name, {}, {}))


def test_the_limit_is_that_of_one_key_and_keys_are_encoded_one_at_a_time(tmp_path, monkeypatch):
    model = MonitorModel({"key": "pump"}, {}, {f"pump-{n}": bytes([n]) * 100_000 for n in range(200)})
    monkeypatch.setattr(saving, "MAX_BYTES", 200_000)
    tracemalloc.start()
    save(model, tmp_path / "fleet.model")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2_000_000
    assert load(tmp_path / "fleet.model").models == model.models


def test_a_model_of_many_keys_is_refused_if_it_is_cut_or_altered():
    data = dumps(MonitorModel({"key": "pump"}, {}, {"a": b"1", "b": b"2"}))
    for i in range(len(data)):
        for spoilt in (data[:i], data[:i] + bytes([data[i] ^ 0x40]) + data[i + 1 :]):
            with pytest.raises(FormatError):
                loads(spoilt)


def test_a_pickle_is_not_opened():
    with pytest.raises(FormatError, match="not saved by streamrobust"):
        loads(pickle.dumps(stats.Scale()))


def test_a_failed_save_keeps_the_earlier_file(data, tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    (path := tmp_path / "model").write_bytes(data)
    with pytest.raises(TypeError, match="LinearRegression"):
        save(linear_model.LinearRegression(), path)
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        save(stats.Scale(), path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [data]


def test_names_and_labels_keep_their_types():
    names, labels = ["a", 3, ("x", 1), b"raw", 2**80], [False, "no", (1, "b"), 2.5, 7]
    model = RobustClassifier(seed=0)
    for label in labels:
        model.learn_one(dict.fromkeys(names, 1.0), label)
    loaded = loads(dumps(model))
    assert repr(loaded.classes) == repr(labels)
    assert set(loaded.weights["no"]) == set(names)
