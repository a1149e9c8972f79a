import os
import subprocess
import sys

import pytest

from streamrobust.compiler.ahead import all_kernels

SCRIPT = """
from streamrobust.compiler.ahead import all_kernels, compile_ahead

small = [[kernel] for kernel in all_kernels() if kernel.__module__.startswith("streamrobust.stats.")][:2]
print(compile_ahead(small))
"""


def test_every_part_is_found():
    parts = {kernel.__module__.split(".")[1] for kernel in all_kernels()}
    assert parts >= {"anomaly", "dashboard", "ensemble", "linear_model", "monitor"}


@pytest.mark.slow
def test_a_later_process_finds_what_two_processes_compiled(tmp_path):
    def compiled():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return int(subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment))

    assert (compiled(), compiled()) == (2, 0)
