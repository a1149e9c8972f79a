"""A program written against a release still finds its names, and its pickles still open."""

import json
import lzma
import pickle

import pytest

from streamrobust import dumps, load
from tests.saved.record_interface import FOLDER, interface
from tests.saved.record_models import MODELS


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.json")), ids=lambda path: path.stem)
def test_released_names_parameters_and_flags_remain(path):
    now, broken = interface(), []
    for name, released in json.loads(path.read_text()).items():
        positional = [it for it in released if it[0] != "*"]
        names = {it.lstrip("*") for it in now.get(name, ())}
        if (
            name not in now
            or now[name][: len(positional)] != positional
            or {it.lstrip("*") for it in released} - names
        ):
            broken.append((name, released, now.get(name)))
    assert broken == []


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.xz")), ids=lambda path: path.name)
def test_released_pickles_hold_what_the_saved_models_do(path):
    pickles, folder = (
        pickle.loads(lzma.decompress(path.read_bytes())),
        MODELS / path.name.removesuffix(".pickles.xz"),
    )
    assert len(pickles) == len(list(folder.glob("*.model"))) > 0
    for name, pickled in pickles.items():
        assert dumps(pickle.loads(pickled)) == dumps(load(folder / f"{name}.model")), name
