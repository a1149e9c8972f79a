"""The cache is never stale, is lost only by a change that matters, and survives damage."""

import importlib
import sys

import numba
import pytest

from streamrobust.compiler import cache
from streamrobust.compiler.activity import is_compiling, on_compiling
from tests.compiler.support import python

SOURCES = {
    "elsewhere": "STEP = 1\nFACTORS = (1, 2)\nUNUSED = 5\n",
    "callee": '''
from streamrobust.compiler.jit import compiled
from streamrobust.compiler.state import State
import elsewhere
from elsewhere import STEP

class Inner(State):
    first: int = 100
    second: int = 200

class Outer(State):
    inner: Inner

@compiled
def answer(state, extra=0):
    """Add things up."""
    return state.inner.second + STEP + 10 * elsewhere.FACTORS[1] + extra

def unrelated():
    return 7
''',
    "caller": """
from streamrobust.compiler.jit import kernel
from callee import Outer, answer

@kernel
def ask(state: Outer) -> int:
    return answer(state)
""",
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name, text in SOURCES.items():
        (tmp_path / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(cache, "user_cache_dir", lambda name: tmp_path / "home" / name)
    return tmp_path


def ask():
    """Import the modules afresh. Return the kernel's answer, and whether it had to be compiled."""
    caller, heard = importlib.import_module("caller"), []
    try:
        with on_compiling(lambda: heard.append(is_compiling())):
            return caller.ask(caller.Outer()), heard == [True]
    finally:
        assert not is_compiling()
        for name in SOURCES:
            del sys.modules[name]


def edit(folder, old, new):
    (name,) = (name for name, text in SOURCES.items() if old in text)
    (folder / f"{name}.py").write_text(SOURCES[name].replace(old, new))


@pytest.mark.parametrize(
    ("old", "new", "answer"),
    [
        ("STEP = 1", "STEP = 2", 222),
        ("(1, 2)", "(1, 3)", 231),
        ("+ STEP", "- STEP", 219),
        ("extra=0", "extra=4", 225),
        ("    first: int = 100\n", "", 221),
    ],
)
def test_a_change_that_the_kernel_reaches_is_noticed(folder, old, new, answer):
    assert [ask(), ask()] == [(221, True), (221, False)]
    edit(folder, old, new)
    assert ask() == (answer, True)


def test_other_changes_keep_the_cache(folder):
    ask()
    for old, new in {
        "UNUSED = 5": "",
        "return 7": "pass",
        "Add things": "Sum",
        "@kernel": "\n@kernel",
    }.items():
        edit(folder, old, new)
        assert ask() == (221, False)


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:999] + bytes(99) + data[1098:]])
def test_a_damaged_file_is_replaced(folder, damage):
    ask()
    (path,) = folder.glob("__pycache__/*.kernel")
    path.write_bytes(damage(path.read_bytes()))
    assert [ask(), ask()] == [(221, True), (221, False)]


def test_an_install_that_cannot_be_written_to_uses_the_users_cache(folder):
    (folder / "__pycache__").touch()  # a file in the folder's place stops even root
    assert [ask(), ask()] == [(221, True), (221, False)]


def test_with_nowhere_to_write_each_run_compiles(folder):
    for name in ("__pycache__", "home"):
        (folder / name).touch()
    assert [ask(), ask()] == [(221, True), (221, True)]


def test_old_variants_are_removed(folder, monkeypatch):
    monkeypatch.setattr(cache, "VARIANTS_KEPT", 2)
    for step in range(3):
        edit(folder, "STEP = 1", f"STEP = {step}")
        ask()
    assert len(list(folder.glob("__pycache__/*"))) == 2


@pytest.mark.slow
def test_another_process_loads_a_kernel_of_states_and_arrays(tmp_path):
    code = """
import numpy as np
from streamrobust.compiler.activity import on_compiling
from tests.compiler.test_state import Counter, write_count

with on_compiling(lambda: print("compiling")):
    write_count(Counter(), out := np.zeros(1))
print(out)
"""
    assert [python(code, NUMBA_CACHE_DIR=tmp_path) for _ in range(2)] == ["compiling\n[3.]", "[3.]"]
