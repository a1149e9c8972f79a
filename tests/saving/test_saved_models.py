import json

import numpy as np
import pytest

from streamrobust import load
from streamrobust.saving.envelope import FORMAT_VERSION
from tests.conformance.cases import CASES, each_case, flatten
from tests.saved.record_models import MODELS


@each_case()
def test_the_current_version_has_a_saved_file(case):
    assert (MODELS / str(FORMAT_VERSION) / f"{case.name}.model").exists()


@pytest.mark.parametrize(
    "path", sorted(MODELS.glob("*/*.model")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_a_saved_file_gives_its_recorded_answers(path):
    (case,) = (case for case in CASES if case.name == path.stem)
    sequel = json.loads(path.with_suffix(".json").read_text())
    found = flatten(case.follow(load(path), sequel["events"]))
    np.testing.assert_allclose(found, sequel["answers"], rtol=1e-9, atol=1e-12)
