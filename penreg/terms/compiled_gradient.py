"""A loss's gradient as a compiled function, which a solver's kernel can call."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices


class CompiledGradient(NamedTuple):
    """``function(numbers, indices, eta, out)`` writes dl / d eta to `out`, which starts as zeros.

    The two tables hold the response. The function may write to `numbers`, so threads share none.
    """

    function: Callable[..., None]
    rows: int
    numbers: Floats
    indices: Indices = np.empty((0, 0), dtype=np.intp)

    def __call__(self, eta: Floats) -> Floats:
        """Return the gradient at each row of `eta`."""
        from penreg.terms.likelihood_kernel import at_each

        return self.run(lambda *arguments: at_each(self.function, *arguments), eta)

    def run(self, kernel: Callable[..., None], etas: Floats, *others: Floats) -> Floats:
        """Return the `out` of ``kernel(numbers, indices, *others, etas, out)``."""
        table = as_buffer(etas).reshape(-1, self.rows)
        out = np.zeros(table.shape)
        kernel(self.numbers, self.indices, *others, table, out)
        return out.reshape(np.shape(etas))


def as_buffer(values: Floats) -> Floats:
    """Return the numbers in the one form that the kernels are compiled for."""
    return np.require(values, float, "CW")
