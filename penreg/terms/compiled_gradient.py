"""A loss's gradient as a compiled function, which a solver's kernel can call."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.runtime.threads import in_slices
from penreg.terms.loss import Loss

_WORK_PER_ENTRY = 30  # An exponential and a division, in multiply-adds.


class CompiledGradient(NamedTuple):
    """``function(numbers, indices, eta, out)`` writes dl / d eta to `out`, which starts as zeros.

    `numbers` and `indices` hold the response. The function may use part of `numbers` as room to
    work in, so threads must not share one. Each row's gradient is multiplied by its factor.
    """

    function: Callable[..., None]
    numbers: Floats
    indices: Indices
    factors: Floats

    def __call__(self, eta: Floats) -> Floats:
        """Return the factors times the gradient, at each row of `eta`."""
        from penreg.terms.likelihood_kernel import weigh_each

        etas = as_buffer(eta).reshape(-1, len(self.factors))
        out = np.empty(etas.shape)

        def fill(part: slice) -> None:
            numbers = self.numbers.copy() if part.start else self.numbers
            weigh_each(self.function, (numbers, self.indices, self.factors), etas[part], out[part])

        in_slices(fill, len(etas), _WORK_PER_ENTRY * etas.size, grain=1)
        return out.reshape(np.shape(eta))


class CompiledLoss(Loss):
    """A built-in likelihood, whose gradient is compiled."""

    likelihood = True

    @abstractmethod
    def compiled(self, y: Floats, factors: Floats) -> CompiledGradient:
        """Return `factors` times `gradient`, as a function that kernels can call."""


def as_buffer(values: Floats) -> Floats:
    """Return the numbers in the one form that the kernels are compiled for."""
    values = np.asarray(values, float, order="C")
    return values if values.flags.writeable else values.copy()
