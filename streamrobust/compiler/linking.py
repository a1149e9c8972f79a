"""Keeps the first run short: a function that only kernels call is optimised once, as part of the kernel.

Left alone, numba optimises and assembles each function together with all that it calls, and then again
in each caller, so the work grows with the depth of the calls.
"""

from typing import Any

import llvmlite.binding as llvm
from numba.core.codegen import JITCodeLibrary

from .passes import LeanCompiler


class _Fragment(JITCodeLibrary):
    """Code that can be linked into a kernel, but never runs by itself."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    @property
    def codegen(self) -> Any:
        return self  # numba asks it only to `set_env`

    def set_env(self, name: str, environment: Any) -> None:
        """There is no machine code yet in which to keep Python objects, and kernels use none."""


class FragmentCompiler(LeanCompiler):
    def __init__(self, typing: Any, target: Any, library: Any, *arguments: Any) -> None:
        super().__init__(typing, target, _Fragment(target.codegen(), "fragment"), *arguments)


class _Whole(JITCodeLibrary):
    """A kernel with all that it calls."""

    def _optimize_final_module(self) -> None:
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_unrolling = tuning.loop_interleaving = False  # our loops are too short to gain
        builder = llvm.create_pass_builder(self.codegen._tm, tuning)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)


class KernelCompiler(LeanCompiler):
    def __init__(self, typing: Any, target: Any, library: Any, *arguments: Any) -> None:
        whole = _Whole(target.codegen(), "kernel")
        whole.enable_object_caching()
        super().__init__(typing, target, whole, *arguments)
