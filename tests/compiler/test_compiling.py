"""The same bits whatever runs the code."""

import pytest

from tests.compiler.support import python

pytestmark = pytest.mark.slow

DIGEST = """
import hashlib
from streamrobust import dumps
from tests.conformance.cases import CASES

for case in CASES:
    if case.name in {names}:
        print(case.name, hashlib.sha256(dumps(case.trained({rows}))).hexdigest())
"""


def test_plain_python_gives_the_same_bits():
    names = {
        "HuberOfMeans",
        "MEstimator",
        "RobustRegressor",
        "RobustClassifier",
        "RobustDetector",
        "MOMRegressor",
    }
    code = DIGEST.format(names=names, rows=70)
    assert len(python(code).splitlines()) == len(names)
    assert python(code, NUMBA_DISABLE_JIT=1) == python(code)


def test_a_processor_without_vector_instructions_gives_the_same_bits(tmp_path):
    code = DIGEST.format(names={"RobustRegressor", "RobustDetector"}, rows=3000)
    assert python(code, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="", NUMBA_CACHE_DIR=tmp_path) == python(
        code
    )
