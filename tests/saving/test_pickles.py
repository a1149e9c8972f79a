"""Pickles of estimators open in every later release."""

import lzma
import pickle
import pickletools

import pytest

from streamrobust import dumps, load
from tests.saved.record_models import MODELS, PICKLES


@pytest.mark.parametrize("path", sorted(PICKLES.glob("*.xz")), ids=lambda path: path.name)
def test_released_pickles_hold_what_the_saved_models_do(path):
    pickles = pickle.loads(lzma.decompress(path.read_bytes()))
    folder = MODELS / path.name.removesuffix(".pickles.xz")
    assert len(pickles) == len(list(folder.glob("*.model"))) > 0
    for name, pickled in pickles.items():
        assert dumps(pickle.loads(pickled)) == dumps(load(folder / f"{name}.model")), name


@pytest.mark.parametrize("path", sorted((MODELS / "0.2.0").glob("*.model")), ids=lambda path: path.stem)
def test_a_new_pickle_names_no_file_of_ours(path):
    named = {it for op, it, _ in pickletools.genops(pickle.dumps(load(path), 2)) if op.name == "GLOBAL"}
    assert {it for it in named if it.startswith("streamrobust")} == {"streamrobust _unpickle"}


def test_a_pickle_may_name_a_module_that_has_moved():
    from streamrobust.monitor import KeyedModel

    assert pickle.loads(b"cstreamrobust.monitor.keyed_model\nKeyedModel\n.") is KeyedModel
