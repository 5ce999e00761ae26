"""Cox's proportional hazards model."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from penreg.arrays import Floats, Mask, Matrix
from penreg.data.block import Block
from penreg.data.survival import EVENT
from penreg.errors import InputError
from penreg.runtime.products import symmetric_product
from penreg.terms.compiled_gradient import CompiledGradient, CompiledLoss, as_buffer
from penreg.terms.cox_sets import RiskSets
from penreg.terms.loss import Loss
from penreg.terms.loss_capabilities import HESSIAN_ROUND_OFF

if TYPE_CHECKING:
    import cvxpy as cp


class Cox(CompiledLoss):
    r"""The negative log partial likelihood of Cox's model, for survival times.

    .. math:: (1 / n) \sum_i [\log \sum_{j \in R_i} \exp(\eta_j) - \eta_i]

    The outer sum is over the events, and R_i holds the rows at risk at event i.

    y is a `Survival`, or two columns: the time, and 1 for an event or 0 for censoring. At risk are
    the rows of the event's stratum whose (start, time] holds its time. Times that differ only by
    round-off are tied. There is no intercept, and `predict` gives the risk against the average
    training row: exp(eta - mean eta).

    Parameters
    ----------
    ties : {"efron", "breslow"}
        With d events at one time, Efron's method takes k / d of their risk out of the k-th one's
        sum; Breslow's takes none. Whole weights equal repeated rows under Breslow's only, since
        repeated events would be tied.

    Examples
    --------
    The example finds the hazard ratio, then each group's chance of surviving past time 4.

    >>> import penreg as pr
    >>> X = [[1], [1], [0], [1], [0], [0]]
    >>> y = pr.Survival(time=[1, 2, 3, 5, 6, 8], event=[1, 1, 1, 1, 1, 0])
    >>> fit = pr.Model(pr.Cox()).fit(X, y)
    >>> fit.ratios().to_numpy().round(1)
    array([5.4])
    >>> fit.survival([[0], [1]], times=[4]).round(2)
    array([[0.78],
           [0.27]])
    """

    response = "survival"
    centred = joint = True
    notation = (
        "d_i (log Σ_{k: t_k ≥ t_i} exp(η_k) - η_i)",
        r"d_i \Big( \log \sum_{k : t_k \ge t_i} e^{\eta_k} - \eta_i \Big)",
        "t_i = time, d_i = 1 for an event, ties by $ties",
        r"t_i = \text{time}, \; d_i = 1 \text{ for an event, ties by } $ties",
    )

    def __init__(self, ties: str = "efron") -> None:
        if ties not in ("efron", "breslow"):
            raise InputError(f'Cox\'s ties must be "efron" or "breslow"; got {ties!r}.')
        self.ties = ties
        self._sets: RiskSets | None = None

    def on_rows(self, y: Floats, weights: Floats) -> Loss:
        if not y[:, EVENT].any():
            raise InputError(
                "Cox needs an event, but y has no events among the rows fitted. Code an event as 1 "
                "and censoring as 0."
            )
        bound = Cox(self.ties)
        bound._sets = RiskSets(y, weights / weights.mean(), self.ties == "efron")
        return bound

    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        return self.risk_sets(y).expression(eta)

    def value(self, y: Floats, eta: Floats) -> Floats:
        from penreg.terms.cox_kernel import values

        return self.risk_sets(y).run(values, len(y), eta)

    def compiled(self, y: Floats, factors: Floats) -> CompiledGradient:
        from penreg.terms.cox_kernel import gradient

        return CompiledGradient(gradient(), *self.risk_sets(y).tables(), factors)

    def gradient(self, y: Floats, eta: Floats) -> Floats:
        return self.compiled(y, np.ones(len(y)))(eta)

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        """Return each row's expected number of events, which bounds the Hessian from above."""
        return self.gradient(y, eta) + y[:, EVENT]

    def hessian_product(self, y: Floats, eta: Floats, directions: Floats) -> Floats:
        """Apply the exact Hessian, in O(n) a direction: risk sets tie the rows together."""
        from penreg.terms.cox_kernel import hessian_product

        eta = as_buffer(eta).reshape(len(y))
        return self.risk_sets(y).run(hessian_product, len(y), directions, eta)

    def gram(self, y: Floats, eta: Floats, weights: Floats, block: Block, start: int = 0) -> Floats:
        """Sum the columns' covariances over the risk sets: their second moments, less the means'.

        That takes half the work of Hessian products, but needs the means of all the columns.
        """
        if 2 * start > len(block):
            return super().gram(y, eta, weights, block, start)
        from penreg.terms.cox_kernel import means

        sets, eta = self.risk_sets(y), as_buffer(eta).reshape(len(y))
        moments = block.gram((1 + HESSIAN_ROUND_OFF) * weights * self.curvature(y, eta))
        roots = sets.run(means, len(sets.events), block.dense(), eta)
        return (moments - weights.mean() * symmetric_product(roots))[start:]

    def mean(self, eta: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(eta)

    def saturated(self, y: Floats) -> Floats:
        return self.risk_sets(y).saturated()

    def seen_contrasts(self, y: Floats) -> Matrix | None:
        return self.risk_sets(y).contrasts

    def margins(self, y: Floats) -> tuple[Matrix, Mask]:
        return self.risk_sets(y).margins()

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_sets": None}  # A stored fit holds none of the data.

    def risk_sets(self, y: Floats) -> RiskSets:
        """Return those of the rows that the loss is bound to, or else those of y, unweighted."""
        if self._sets is not None and (self._sets.y is y or np.array_equal(self._sets.y, y)):
            return self._sets
        return RiskSets(y, np.ones(len(y)), self.ties == "efron")
