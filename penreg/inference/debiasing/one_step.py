"""One Newton step for each coefficient, along a direction u that the others hardly affect.

    step = u's / u'H z,    variance = u'H u / (u'H z)²

z is the coefficient's column, and s and H are the log-likelihood's score and information in eta
(Zhang and Zhang 2014; van de Geer, Bühlmann, Ritov and Dezeure 2014).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.cached import cached_property
from penreg.data.block import Block
from penreg.inference.debiasing.forward_step import ForwardStep
from penreg.inference.debiasing.ratio import ratio_table
from penreg.inference.debiasing.sample import Sample
from penreg.inference.debiasing.variance import robust_weights
from penreg.inference.least_squares import inverse_root
from penreg.inference.table import undetermined_table, wald_table
from penreg.problem import Problem

_LEFT_OVER = 1e-8  # With less of its information left, the selected columns stand in for a feature.


@dataclass(frozen=True, eq=False)
class OneStep:
    """The steps from a sparse fit, with coefficients `coef` on the columns of `block`.

    Each method takes some places in the block and their directions, and returns their table of
    tests. A node is the place of the column whose coefficient is wanted.
    """

    problem: Problem
    sample: Sample
    block: Block
    coef: Floats
    eta: Floats
    level: float

    @property
    def freedom(self) -> float:
        """The residuals' degrees of freedom."""
        return self._total_freedom - np.count_nonzero(self.coef)

    def linear(self, nodes: Indices, directions: Floats) -> Floats:
        """Step from the lasso, allowing for its degrees of freedom (Bellec and Zhang 2022)."""
        directions = self._without_suppressed(nodes, directions)
        columns = self.block.take(nodes).dense()
        slopes = (self._times_information(directions) * columns).sum(axis=1)  # u'H z
        directions = directions * (self._total_freedom / self.freedom / slopes)[:, None]
        variances = (self._robust @ directions.T**2).max(axis=0)
        estimates = self.coef[nodes] + directions @ self._scores
        return wald_table(estimates, np.sqrt(variances), self.level, self.freedom)

    def likelihood(self, nodes: Indices, directions: Floats) -> Floats:
        """Step from a refit, whose own noise counts once its other columns are projected out."""
        before = (self._times_information(directions) * directions).sum(axis=1)
        directions = self._without_suppressed(nodes, self._without_selected(nodes, directions))
        products = self._times_information(directions)
        information = (products * directions).sum(axis=1)
        known = information > _LEFT_OVER * before
        table = undetermined_table(len(nodes))
        nodes, lengths = nodes[known], np.sqrt(information[known])

        # Each direction is scaled to unit information, and signed to raise its coefficient.
        slopes = (products[known] * self.block.take(nodes).dense()).sum(axis=1) / lengths
        lines = directions[known] * (np.sign(slopes) / lengths)[:, None]
        errors = self._total_freedom / self.freedom / np.abs(slopes)
        estimates = self.coef[nodes] + errors * (lines @ self._scores)
        robust_variances = (self._robust @ lines.T**2).max(axis=0)
        dispersions = np.maximum(robust_variances / (lines**2 @ self._curvatures), 1.0)
        table[:, known] = ratio_table(
            self.problem,
            self.sample.size,
            self.eta,
            lines,
            estimates,
            errors,
            dispersions,
            self.level,
        )
        return table

    def _without_selected(self, nodes: Indices, directions: Floats) -> Floats:
        """Project out, in the information's metric, each selected column but the node's own."""
        places, columns, products, inverse = self._selected
        multiples = directions @ products.T @ inverse
        # A node that is selected leaves the regression, by the formula for deleting a column.
        rows, own = np.nonzero(nodes[:, None] == places)
        multiples[rows] -= inverse[own] * (multiples[rows, own] / inverse[own, own])[:, None]
        return directions - multiples @ columns

    def _without_suppressed(self, nodes: Indices, directions: Floats) -> Floats:
        """Project out the column whose effect shows only beside the node's, if there is one."""
        dispersion = self._robust[0].sum() / self._curvatures.sum()
        found, suppressed = self._forward_step.beside(nodes, dispersion)
        columns, directions = self.block.take(suppressed).dense(), directions.copy()
        if self.problem.loss.likelihood:  # The directions are to stay clear of the selected ones.
            columns = self._without_selected(nodes[found], columns)
        products = self._times_information(columns)
        multiples = (products * directions[found]).sum(axis=1) / (products * columns).sum(axis=1)
        directions[found] -= multiples[:, None] * columns
        return directions

    def _times_information(self, directions: Floats) -> Floats:
        problem = self.problem
        products = problem.loss.hessian_product(problem.y, self.eta, directions)
        return products * (self.sample.size * problem.weights)

    @cached_property
    def _selected(self) -> tuple[Indices, Floats, Floats, Floats]:
        """The selected places, their columns Z, H Z, and the inverse of Z'H Z."""
        places = np.flatnonzero(self.coef)
        columns = self.block.take(places).dense()
        products = self._times_information(columns)
        root = inverse_root(columns @ products.T)[0]
        return places, columns, products, root.T @ root

    @cached_property
    def _forward_step(self) -> ForwardStep:
        centred = self.problem.spec.intercept or self.problem.loss.centred
        block = self.block.centred(self._curvatures) if centred else self.block
        return ForwardStep.after(block, np.flatnonzero(self.coef), self._curvatures, self._scores)

    @property
    def _total_freedom(self) -> float:
        """The degrees of freedom before any feature is fitted. Under Cox, only events count."""
        if self.problem.loss.joint:
            return self.sample.events
        return self.sample.observations - self.problem.spec.intercept

    @cached_property
    def _scores(self) -> Floats:
        return self.sample.size * self.problem.dual(self.eta)

    @cached_property
    def _curvatures(self) -> Floats:
        return self.sample.curvatures(self.problem, self.eta)

    @cached_property
    def _robust(self) -> Floats:
        return robust_weights(self.sample.squared_scores(self.problem, self.eta), self._curvatures)
