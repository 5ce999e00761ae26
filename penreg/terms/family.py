"""What the exponential families with a log link share."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from penreg.arrays import Floats, Mask, Matrix
from penreg.errors import InputError
from penreg.terms.compiled_gradient import CompiledGradient, CompiledLoss, as_buffer
from penreg.terms.loss import Loss

#: Stands in for a y of 0 under a logarithm.
NEARLY_ZERO = 1e-300
_LARGEST_EXPONENT = 690.0  # Its exp is 1e300, so that sums over the rows stay finite.
_LEAST_MEAN = 1e-100  # Stands in for a slope of 0, and keeps f / m finite.


class Family(CompiledLoss):
    """Half the unit deviance, less terms in y alone, at the mean mu = exp(eta).

    For the family whose variance is proportional to V(mu), dl / d eta = (mu - y) mu / V(mu).
    """

    link = "log"
    #: Whether the variance is V(mu) times a dispersion that the data must tell.
    dispersed = False

    @abstractmethod
    def variance(self, mean: Floats) -> Floats:
        """Return V(mu)."""

    def mean(self, eta: Floats) -> Floats:
        return capped_exp(eta)

    def linked(self, mean: Floats) -> Floats:
        return np.log(np.maximum(mean, NEARLY_ZERO))

    def saturated(self, y: Floats) -> Floats:
        return np.where(y > 0, self.value(y, self.linked(y)), 0.0)

    def on_rows(self, y: Floats, weights: Floats) -> Loss:
        if not y.any():
            what = "count" if self.response == "counts" else "amount"
            raise InputError(
                f"{type(self).__name__} needs a positive {what}, but y is 0 in all the rows fitted."
            )
        return self

    def margins(self, y: Floats) -> tuple[Matrix, Mask]:
        from scipy.sparse import eye_array

        return -eye_array(len(y), format="csr"), y == 0


class PowerFamily(Family):
    """V(mu) = mu^p for p from 1 to 2, so that dl / d eta = mu^(2 - p) - y mu^(1 - p)."""

    power: float

    def variance(self, mean: Floats) -> Floats:
        return mean**self.power

    def best_constant(self, y: Floats, offset: Floats, weights: Floats) -> float:
        """Return log Σ w y t^(1 - p) - log Σ w t^(2 - p), for the exposures t = exp(offset)."""
        shift = offset.max()
        exposure = capped_exp(np.maximum(offset - shift, -_LARGEST_EXPONENT))
        precision = weights * exposure ** (1 - self.power)
        return float(np.log((y @ precision) / (exposure @ precision)) - shift)


def capped_exp(x: Floats) -> Floats:
    """Return exp(x), cut off short of overflow."""
    return np.exp(np.minimum(x, _LARGEST_EXPONENT))


def divergence(m: Floats, log_f: Floats) -> Floats:
    """Return m log(m / f) - m + f, the Fenchel gap of exp at log f for the slope m.

    As m (exp(x) - 1 - x), where x = log(f / m), it keeps its digits where m is near f.
    """
    m = np.maximum(m, _LEAST_MEAN)
    excess = log_f - np.log(m)
    with np.errstate(over="ignore"):
        return m * (np.expm1(excess) - excess)


def compiled_rowwise(name: str, factors: Floats, *numbers: Floats | float) -> CompiledGradient:
    """Return a gradient of `likelihood_kernel`, which reads y and any settings from `numbers`."""
    from penreg.terms import likelihood_kernel

    table = as_buffer(np.array(np.broadcast_arrays(*numbers)))
    no_indices = np.empty((0, 0), dtype=np.intp)
    return CompiledGradient(getattr(likelihood_kernel, name)(), table, no_indices, factors)


def at_each_row(loss: CompiledLoss, y: Floats, eta: Floats) -> Floats:
    """Return the compiled gradient, with y and eta broadcast as NumPy would."""
    if np.ndim(y) == 1 and np.shape(y) == np.shape(eta)[-1:]:
        return loss.compiled(y, np.ones(len(y)))(eta)
    y, eta = np.broadcast_arrays(y, eta)
    return loss.compiled(y.flatten(), np.ones(y.size))(eta.flatten()).reshape(eta.shape)
