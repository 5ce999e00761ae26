"""The prior on the coefficients and on their shrinkage."""

from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

from penreg.data.checks import as_number
from penreg.errors import InputError


@dataclass(frozen=True)
class GammaPrior:
    r"""A gamma prior on the square of the `shrinkage` λ in `bayesian_lasso`.

    .. math:: p(\lambda^2) \propto (\lambda^2)^{a - 1} \exp(-c \lambda^2)

    Parameters
    ----------
    shape, rate
        a and c, which must be positive. The prior's mean is shape / rate.

    Examples
    --------
    >>> import penreg as pr
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> posterior = pr.bayesian_lasso(X, y, pr.GammaPrior(shape=1, rate=2), draws=200)
    >>> posterior.shrinkage.shape  # chains, draws
    (4, 200)
    """

    shape: float
    rate: float

    def __post_init__(self) -> None:
        for name in ("shape", "rate"):
            value = getattr(self, name)
            if isinstance(value, Real) and value <= 0:
                raise InputError(
                    f"GammaPrior's {name} must be positive, not {value}: this prior is improper. "
                    "The likelihood levels off as the shrinkage grows, and on wide data "
                    "as it falls too, so it can't be relied on to make the posterior proper. For "
                    "a vague prior, leave shrinkage at its default."
                )
            object.__setattr__(self, name, as_number(value, f"GammaPrior's {name}", positive=True))


class Prior(NamedTuple):
    """The whole prior, as the kernels read it."""

    q: float
    shape: float  # Of the Gamma prior on λ², or 0 where λ is fixed.
    rate: float
    most: int  # The size of the largest model, or 0 where every column stays in.
    odds: float = 0.0  # Those of each column being in, or 0 where every size is equally likely.
