"""Keeps the first run short: only those of numba's passes that kernels need, each doing no more than that."""

import functools
import operator
from typing import Any

from numba.core import lowering, typed_passes, untyped_passes
from numba.core.compiler import CompilerBase
from numba.core.compiler_machinery import PassManager, register_pass

from .indexing import Access


class _Lower(lowering.Lower):
    def lower_getitem(self, resty: Any, expr: Any, value: Any, index: Any, signature: Any) -> Any:
        kind, index_kind, result = self.typeof(value.name), self.typeof(index.name), signature.return_type
        if not Access.handles(kind, index_kind):
            return super().lower_getitem(resty, expr, value, index, signature)
        access = Access(self.context, self.builder, kind, self.loadvar(value.name))
        found = access.get(index_kind, self.loadvar(index.name), result)
        return self.context.cast(self.builder, found, result, resty)

    def lower_setitem(self, target: Any, index: Any, value: Any, signature: Any) -> None:
        kind, index_kind = self.typeof(target.name), self.typeof(index.name)
        if not (Access.handles(kind, index_kind) and Access.is_entry(kind, index_kind)):
            return super().lower_setitem(target, index, value, signature)
        access = Access(self.context, self.builder, kind, self.loadvar(target.name))
        return access.set(index_kind, self.loadvar(index.name), self._cast_var(value, kind.dtype))

    def lower_binop(self, resty: Any, expr: Any, op: Any) -> Any:
        """numba first looks for three kinds of code for constant operands, which only powers have."""
        if op in (operator.pow, operator.ipow):
            return super().lower_binop(resty, expr, op)
        signature = self.fndesc.calltypes[expr]
        operands = tuple(map(self._cast_var, (expr.lhs, expr.rhs), signature.args))
        result = self.context.get_function(op, signature)(self.builder, operands)
        return self.context.cast(self.builder, result, signature.return_type, resty)


@register_pass(mutates_CFG=False, analysis_only=False)
class _Lowering(typed_passes.BaseNativeLowering):
    _name = "streamrobust_lowering"
    lowering_class = _Lower


class _Typing:
    """numba's typing context, remembering each call that it has resolved: most are `float + float` again."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._resolve = functools.cache(
            lambda function, args: context.resolve_function_type(function, args, {})
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, args: Any, kws: Any) -> Any:
        if kws:
            return self._context.resolve_function_type(function, args, kws)
        return self._resolve(function, tuple(args))


_remembering = functools.cache(_Typing)

_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    _Lowering,
    typed_passes.NoPythonBackend,
)


class LeanCompiler(CompilerBase):
    """For code with no closures, `with` blocks, array expressions, branches on types or reference counts."""

    def __init__(self, typing: Any, *arguments: Any) -> None:
        super().__init__(typing, *arguments)
        self.state.typingctx = _remembering(typing)

    def define_pipelines(self) -> list[PassManager]:
        manager = PassManager("streamrobust")
        for step in _PASSES:
            manager.add_pass(step)
        manager.finalize()
        return [manager]
