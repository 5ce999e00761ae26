"""The shortcuts in compiling take effect, and leave the process as it was."""

import gc

import numba
import numpy as np
import pytest

from penreg.runtime.compiler import KernelCompiler, with_roomy_stack
from penreg.runtime.jit import callback, subkernel


@subkernel
def total_from(x, first):
    total = 0.0
    for i in range(first, len(x)):
        total += x[i]
    return total


def test_a_subkernel_is_translated_once_for_all_constants_and_never_assembled():
    outer = numba.njit(lambda x: total_from(x, 0) * total_from(x, 2))
    assert outer(np.array([1.0, 2.0, 4.0])) == 28
    (compiled,) = total_from.overloads.values()
    assert not list(compiled.library.get_defined_functions())


@pytest.mark.parametrize("collecting", [True, False])
def test_the_garbage_collector_is_left_as_it_was_even_after_an_error(collecting):
    (gc.enable if collecting else gc.disable)()
    thresholds = gc.get_threshold()
    try:
        with pytest.raises(numba.TypingError):
            numba.njit(lambda x: x.missing, pipeline_class=KernelCompiler)(1)
        assert (gc.isenabled(), gc.get_threshold()) == (collecting, thresholds)
    finally:
        gc.enable()


def test_calls_at_any_depth_of_a_roomy_stack_ask_the_system_for_no_memory():
    resource = pytest.importorskip("resource")
    calls = 1000

    def descend(depth):
        if depth:
            for _ in range(calls):
                descend(0)
            descend(depth - 1)

    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    with_roomy_stack(descend, 500)  # Deep enough to cross the ends of a few ordinary blocks.
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < calls


def test_a_callback_is_compiled_only_when_asked_for_and_only_once():
    def broken(x):
        return x.missing

    def double(x):
        return 2 * x

    unused, used = callback("f8(f8)", broken), callback("f8(f8)", double)
    assert used() is used()
    assert used().ctypes(4.0) == 8
    with pytest.raises(numba.TypingError):
        unused()
