"""A least-squares problem on a few rows that has the same top as a smooth loss on many."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.sparse import diags_array

from penreg.arrays import Floats
from penreg.data.condense import cross_products, pool, worth_condensing
from penreg.data.dataset import Dataset
from penreg.data.design import Design
from penreg.problem import Problem
from penreg.terms.losses import Squared


def tangent_problem(problem: Problem, eta: Floats) -> Problem | None:
    """Return condensed least squares with the loss's gradient at `eta`, if it is any smaller.

    Whether a fit is optimal at a lambda depends on the loss only through its gradient there.
    """
    design, weights = problem.design, problem.weights
    if not problem.loss.smooth or problem.loss.quadratic or len(weights) < design.shape[1]:
        return None
    curvature = problem.loss_unit / problem.eta_unit**2
    y = eta - problem.offset + problem.dual(eta) / (weights * curvature)
    X = design.take(np.arange(design.shape[1])).values.T @ diags_array(design.scale)
    data = Dataset(
        X if design.sparse else np.ascontiguousarray(X), y, weights, None, problem.schema
    )
    if not worth_condensing(data):
        return None
    loss, centred = curvature * Squared(), problem.spec.intercept or problem.loss.centred
    spec = replace(problem.spec, loss=loss, intercept=centred)
    rows = pool(cross_products(data)).as_rows(data, intercept=spec.intercept)
    few = Design(rows, intercept=spec.intercept, standardize=spec.standardize)
    few.mean = design.mean  # Constraints on the intercept see it.
    return replace(problem, spec=spec, design=few, y=rows.y, offset=0 * rows.y, loss=loss)
