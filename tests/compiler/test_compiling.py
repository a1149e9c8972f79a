"""The compiler's cache, and the same bits whatever runs the code."""

import os
import subprocess
import sys

import pytest

CALLEE = """
from streamrobust.compiler.jit import compiled

@compiled
def answer() -> int:
    return {}
"""
CALLER = """
from streamrobust.compiler.jit import _dispatchers, kernel
from toy.callee import answer

@kernel
def ask() -> int:
    return answer()

print(ask(), sum(_dispatchers[0].stats.cache_hits.values()))
"""
DIGEST = """
import hashlib
from streamrobust import dumps
from tests.conformance.cases import CASES

for case in CASES:
    if case.name in {names}:
        print(case.name, hashlib.sha256(dumps(case.trained({rows}))).hexdigest())
"""


def python(code, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture
def toy(tmp_path):
    (tmp_path / "toy").mkdir()
    for name, text in {"__init__": "", "caller": CALLER, "callee": CALLEE.format(1)}.items():
        (tmp_path / "toy" / f"{name}.py").write_text(text)
    return tmp_path / "toy"


def test_the_cache_notices_a_change_in_another_file(toy):
    def ask():
        return python("import toy.caller", PYTHONPATH=toy.parent, PYTHONDONTWRITEBYTECODE=1)

    assert [ask(), ask()] == ["1 0", "1 1"]
    (toy / "callee.py").write_text(CALLEE.format(2))
    assert ask() == "2 0"


def test_an_install_that_cannot_be_written_to_uses_the_users_cache_or_none(toy, tmp_path):
    blocked = toy / "__pycache__"
    blocked.touch()  # a file in the folder's place stops even root

    def ask(home):
        return python(
            "import toy.caller", PYTHONPATH=toy.parent, XDG_CACHE_HOME=home, HOME=home, NUMBA_CACHE_DIR=""
        )

    assert [ask(tmp_path / "home"), ask(tmp_path / "home")] == ["1 0", "1 1"]
    assert ask(blocked) == "1 0"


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
