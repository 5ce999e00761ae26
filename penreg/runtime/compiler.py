"""Numba's compiler, less the work that a kernel's first use would wait for in vain.

Numba optimizes and assembles each function together with all that it calls. A loop that is four
calls deep is thus compiled five times, and only the last ever runs. Here subkernels are only
translated, and their kernel does the rest, once.
"""

import gc
from collections.abc import Callable
from typing import Any

from llvmlite import binding
from numba.core import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher

_STACK_SLOTS = 2**16  # Python rounds a block up to a power of 2, so about as many again are free.
# Collect new objects in batches that still fit the processor's cache, and older ones never.
_COLLECTOR_THRESHOLDS = 30_000, 2**30


def with_roomy_stack(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function with room for all the frames below it in one block of memory.

    CPython keeps frames in blocks of 16 kB, and gives a block back to the system as soon as it is
    empty. A loop whose calls cross a block's end thus maps a new one each time round, which Numba's
    deep recursions do 100,000 times for one solver. This frame asks for a far larger block.
    """
    return function(*args)


with_roomy_stack.__code__ = with_roomy_stack.__code__.replace(co_stacksize=_STACK_SLOTS)


class KernelCompiler(Compiler):
    """Numba's usual passes, whose many calls and small objects would keep Python busy."""

    def compile_extra(self, func: Callable[..., Any]) -> Any:
        thresholds = gc.get_threshold()
        gc.set_threshold(*_COLLECTOR_THRESHOLDS)
        try:
            return with_roomy_stack(super().compile_extra, func)
        finally:
            gc.set_threshold(*thresholds)


class _LinkedOnly(JITCodeLibrary):
    """Code that other libraries link in, and that never runs by itself."""

    def _optimize_final_module(self) -> None:
        """Leave that to the kernel."""

    def _finalize_final_module(self) -> None:
        """Keep the code for linking, and give LLVM's engine only the variables that Numba sets."""
        self._finalized = True
        variables = self._get_module_for_linking().global_variables
        shared = (str(variable) for variable in variables if variable.linkage.name == "common")
        self._final_module = binding.parse_assembly("\n".join(shared))
        super()._finalize_final_module()


class _SubkernelCompiler(KernelCompiler):
    """The same passes, into a library that is only linked."""

    def define_pipelines(self) -> Any:
        name = self.state.func_id.func_qualname
        self.state.library = _LinkedOnly(self.state.targetctx.codegen(), name)
        return super().define_pipelines()


class Subkernel(CPUDispatcher):
    """Compiled once for each type of argument, where Numba would for each constant passed."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        options = options | {"nopython": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
        super().__init__(function, targetoptions=options, pipeline_class=_SubkernelCompiler)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)
