"""numba's compiler, without the work that kernels do not need. It uses numba's private API."""

import builtins
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np
from numba import types
from numba.core import ir, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import register_pass
from numba.core.imputils import builtin_registry
from numba.core.ir_utils import build_definitions
from numba.core.postproc import PostProcessor
from numba.core.registry import cpu_target
from numba.core.runtime.nrt import rtsys
from numba.core.ssa import reconstruct_ssa
from numba.core.targetconfig import ConfigStack

from kmeans.kernels.lowering import INTRINSICS, KernelLower

# They validate, or serve closures, with blocks, array expressions, inlining and literal_unroll.
_UNUSED_PASSES = {
    untyped_passes.IRProcessing,
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.RewriteDynamicRaises,
    untyped_passes.MakeFunctionToJitFunction,
    untyped_passes.InlineInlinables,
    untyped_passes.FindLiterallyCalls,
    untyped_passes.LiteralUnroll,
    untyped_passes.LiteralPropagationSubPipelinePass,
    typed_passes.InlineOverloads,
    typed_passes.NopythonRewrites,
    typed_passes.NoPythonSupportedFeatureValidation,
    typed_passes.IRLegalization,
    typed_passes.AnnotateTypes,
}
# numba's modules that define what kernels use. The others would also import scipy.linalg.
_DEFINITIONS = "cpython.iterators", "cpython.numbers", "cpython.rangeobj", "cpython.tupleobj"
_REGISTRIES = "cpython.mathimpl", "np.npyimpl"

_logger = logging.getLogger("kmeans")
_signatures: dict[object, object] = {}


@register_pass(mutates_CFG=False, analysis_only=False)
class _PrepareTyping(untyped_passes.ReconstructSSA):
    """Substitutes `INTRINSICS`, and builds SSA form without an analysis of lifetimes."""

    _name = "kmeans_prepare_typing"

    def run_pass(self, state: Any) -> bool:
        assignments = {
            assignment.target.name: assignment
            for block in state.func_ir.blocks.values()
            for assignment in block.find_insts(ir.Assign)
        }
        for block in state.func_ir.blocks.values():
            for call in block.find_exprs("call"):
                callee = assignments[call.func.name]
                name = _get_function_name(callee.value, assignments)
                if not call.kws and (replacement := INTRINSICS.get((name, len(call.args)))):
                    callee.value = ir.Global(name, replacement, callee.loc)
        state.func_ir = reconstruct_ssa(state.func_ir)
        state.func_ir._definitions = build_definitions(state.func_ir.blocks)
        return True


@register_pass(mutates_CFG=False, analysis_only=False)
class _PrepareLowering(typed_passes.PreLowerStripPhis):
    """Leaves SSA form without an analysis of lifetimes."""

    _name = "kmeans_prepare_lowering"

    def run_pass(self, state: Any) -> bool:
        state.func_ir = self._strip_phi_nodes(state.func_ir)  # type: ignore[no-untyped-call]
        state.func_ir._definitions = build_definitions(state.func_ir.blocks)
        return True


@register_pass(mutates_CFG=False, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = "kmeans_lowering"
    lowering_class = KernelLower

    def run_pass(self, state: Any) -> bool:
        if state.flags.nrt:  # Lifetimes matter only for reference counts.
            PostProcessor(state.func_ir).run(emit_dels=True)
        return bool(super().run_pass(state))  # type: ignore[no-untyped-call]


_REPLACED_PASSES = {
    untyped_passes.ReconstructSSA: _PrepareTyping,
    typed_passes.PreLowerStripPhis: _PrepareLowering,
    typed_passes.NativeLowering: _Lowering,
}


def _get_function_name(callee: Any, assignments: dict[str, Any]) -> str:
    """The name of a built-in function or of an attribute of NumPy; otherwise, an empty string."""
    if isinstance(callee, ir.Global) and callee.value is vars(builtins).get(callee.name):
        return str(callee.name)
    if isinstance(callee, ir.Expr) and callee.op == "getattr":
        owner = assignments[callee.value.name].value
        return callee.attr if isinstance(owner, ir.Global) and owner.value is np else ""
    return ""


class _KernelLibrary(JITCodeLibrary):
    """Runs one LLVM pipeline, where numba runs three."""

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if function.name.startswith("_ZN7cpython"):  # The wrapper only unboxes arguments.
                function.attributes.add("noinline")
                function.attributes.add("optnone")
        super().add_ir_module(module)  # type: ignore[no-untyped-call]

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        manager, builder = self._codegen._module_pass_manager()
        manager.run(self._final_module, builder)


class _HelperLibrary(_KernelLibrary):
    """Holds LLVM IR, which is optimized and turned into machine code as part of each caller."""

    @property
    def codegen(self) -> Any:
        codegen: Any = copy(self._codegen)
        codegen.set_env = lambda *_: None  # There is no machine code to link an environment to.
        return codegen

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class KernelCompiler(Compiler):
    """The compiler of a function that is called from Python, or by its address."""

    library_class: Any = _KernelLibrary

    def __init__(self, *arguments: Any) -> None:
        with _memoize_lookups():
            _import_registries()  # numba's constructor then installs them.
            super().__init__(*arguments)  # type: ignore[no-untyped-call]

    def compile_extra(self, function: Any) -> Any:
        state = self.state
        contexts = state.typingctx, state.targetctx
        inputs = state.args, state.return_type, state.flags, state.locals
        try:
            with _memoize_lookups():
                return super().compile_extra(function)  # type: ignore[no-untyped-call]
        except Exception as error:  # The function needs an unused pass, or numba's API has changed.
            _logger.debug("using numba's full pipeline for %s: %r", function.__name__, error)
        type(cpu_target.target_context).refresh(cpu_target.target_context)  # Not the shadow.
        compiler: Any = Compiler
        return compiler(*contexts, None, *inputs).compile_extra(function)

    def define_pipelines(self) -> Any:
        state = self.state
        state.library = self.library_class(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        (pipeline,) = super().define_pipelines()  # type: ignore[no-untyped-call]
        pipeline.passes = [
            (_REPLACED_PASSES.get(compiler_pass, compiler_pass), description)
            for compiler_pass, description in pipeline.passes
            if compiler_pass not in _UNUSED_PASSES
        ]
        return [pipeline]


class HelperCompiler(KernelCompiler):
    """The compiler of a function that only kernels call."""

    library_class = _HelperLibrary


@contextmanager
def _memoize_lookups() -> Iterator[None]:
    """Shadow two methods of numba's contexts. The caller holds numba's compiler lock."""
    typing_context = cpu_target.typing_context
    target_context = cpu_target.target_context
    if "refresh" in vars(target_context):  # This is a function that another kernel calls.
        yield
        return
    resolve = partial(_resolve_call, typing_context.resolve_function_type)
    vars(typing_context).update(resolve_function_type=resolve)
    # numba refreshes every registry at each access to an array. Intrinsics need only these.
    vars(target_context).update(refresh=partial(_install_registries, target_context))
    try:
        yield
    finally:
        del typing_context.resolve_function_type, target_context.refresh


def _install_registries(context: Any) -> None:
    for registry in *_import_registries(), *context._registries:
        context.install_registry(registry)


@cache
def _import_registries() -> list[object]:
    rtsys.initialize(cpu_target.target_context)
    for name in _DEFINITIONS:
        import_module(f"numba.{name}")
    return [builtin_registry, *(import_module(f"numba.{name}").registry for name in _REGISTRIES)]


def _resolve_call(resolve: Any, function: Any, arguments: Any, keywords: Any) -> object:
    """Resolve each call of a built-in once. numba tries every overload again in each function."""
    has_constants = not all(isinstance(argument, types.Type) for argument in arguments)
    if keywords or has_constants or isinstance(function, types.Dispatcher):
        return resolve(function, arguments, keywords)
    is_scalar = all(isinstance(argument, types.Number) for argument in arguments)
    key = function, tuple(arguments), is_scalar or ConfigStack().top().nrt
    if key not in _signatures:
        _signatures[key] = resolve(function, arguments, keywords)
    return _signatures[key]
