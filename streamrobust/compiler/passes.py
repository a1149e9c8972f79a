"""Keeps the first run short: only those of numba's passes that kernels need."""

from numba.core import typed_passes, untyped_passes
from numba.core.compiler import CompilerBase
from numba.core.compiler_machinery import PassManager

_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.IRLegalization,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)


class LeanCompiler(CompilerBase):
    """For code with no closures, `with` blocks, array expressions or branches on types."""

    def define_pipelines(self) -> list[PassManager]:
        manager = PassManager("streamrobust")
        for step in _PASSES:
            manager.add_pass(step)
        manager.finalize()
        return [manager]
