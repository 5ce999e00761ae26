"""A loss's expansion on tall Dask data, as a small least-squares problem for any solver."""

from __future__ import annotations

from dataclasses import fields, replace

import numpy as np

from penreg.arrays import Floats
from penreg.data.dataset import Dataset
from penreg.data.design import Design
from penreg.problem import USUAL_TOL, Problem
from penreg.solution import Solution
from penreg.solvers.expansion import Expansion
from penreg.terms.losses import Squared

_MODEL_SHARE = 0.1  # The share of tol that the quadratic model's own solution may use.
# A model whose null loss is more times the true one is far from the fit, and needs less accuracy.
_INFLATED = 100.0


class ExpandedProblem:
    """The `problem` with an expansion in place of its loss. Its loss is less by `constant`."""

    def __init__(self, original: Problem, at: Expansion) -> None:
        design, spec, products = original.design, original.spec, at.products
        assert products is not None
        nothing, every = np.empty(0), np.arange(len(design.scale))
        like = Dataset(nothing, nothing, nothing, None, original.schema)
        rows = products.as_rows(like, intercept=spec.intercept)
        small = Design(rows, intercept=spec.intercept, standardize=False)
        small = small.times(every, 1 / design.scale)
        small.scale = design.scale
        # Under the weights w h, the columns of Z have these means.
        means = rows.shift - design.mean + small.weights @ rows.X
        self._means = spec.intercept * (design.norms > 0) * means / design.scale

        Z, shift = small.take(every).values.T, spec.intercept * rows.y.mean()
        rest = _orthogonal_part(rows.y, np.column_stack([Z, np.full(len(Z), spec.intercept)]))
        explained = rows.y - shift - rest
        # What no column explains is only a constant in the loss, and must not swamp the fit.
        rest /= max(np.sqrt(products.weight * np.mean(rest**2) / original.loss_unit), 1.0)
        self._level = shift + at.point[-1] + self._means @ at.point[:-1]
        self.constant = at.loss - products.weight * np.mean((shift + explained + rest) ** 2) / 2

        y, loss = Z @ at.point[:-1] + explained + rest, products.weight * Squared()
        on_rows = {"design": small, "y": y, "offset": 0 * y, "level": original.level + self._level}
        # Even for several responses the model has one, so it is a plain `Problem`.
        kept = {field.name: getattr(original, field.name) for field in fields(Problem)}
        kept.update(on_rows, loss=loss, stated_loss=loss)
        problem = Problem(**kept)
        self._unit = problem.loss_unit / original.loss_unit
        tol = min(_MODEL_SHARE * spec.tol / min(self._unit, _INFLATED), USUAL_TOL)
        self.problem = replace(problem, spec=replace(spec, loss=loss, tol=tol))

    def restore(self, solution: Solution) -> Solution:
        """Return a solution with the original problem's intercepts, and gaps in its unit."""
        of_means = solution.coefs @ self._means[solution.columns]
        intercepts = solution.intercepts + self._level - of_means
        return replace(solution, intercepts=intercepts, gaps=solution.gaps * self._unit)


def _orthogonal_part(y: Floats, A: Floats) -> Floats:
    """Return y less its projection on the columns of A, which may be dependent."""
    from scipy.linalg import qr

    lengths = np.linalg.norm(A, axis=0)
    Q, R, _ = qr(A / np.where(lengths > 0, lengths, 1.0), mode="economic", pivoting=True)
    basis = Q[:, np.abs(R.diagonal()) > len(y) * np.finfo(float).eps]
    return y - basis @ (y @ basis)
