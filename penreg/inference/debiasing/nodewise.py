"""The part of each column that a scaled lasso on the other columns leaves unexplained."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.cached import cached_property
from penreg.data.block import Block
from penreg.data.memory import require_memory
from penreg.data.survival import stratum_codes
from penreg.inference.debiasing import kernel
from penreg.inference.debiasing.sample import Sample
from penreg.inference.table import undetermined_table
from penreg.problem import Problem
from penreg.runtime.parallel import choose_jobs, run_tasks
from penreg.runtime.threads import own_threads
from penreg.solvers.quadratic.sparse_rows import NO_SPARSE_ROWS, sparse_rows

# Each node's lambda is √(this times log p / n). A larger one leaves more bias.
_NODEWISE_SHARE = 0.5
# So many of a column's closest neighbours are projected out in full, since they would bias it most.
_NEIGHBOURS = 2
_LEAST_WEIGHT = 1e-300  # Keeps a row that is fitted exactly from dividing by 0.
_NODES_AT_ONCE = 64  # Each takes a dense vector of n entries, and one of p.
_BYTES_PER_ENTRY = 24  # Three dense copies of the block.
_SECONDS_PER_ENTRY = 3e-9  # Of the block, for one node.

#: Makes a table of tests from some places in the block, and a row of residuals for each.
Step = Callable[[Indices, Floats], Floats]


@dataclass(frozen=True, eq=False)
class Nodewise:
    """Weighted regressions of the columns of `block` on each other, for `size` observations.

    Every regression projects out the `free` columns in full.
    """

    block: Block
    weights: Floats
    free: Mask
    size: float

    @classmethod
    def at(cls, problem: Problem, eta: Floats, sample: Sample, columns: Indices) -> Nodewise:
        """Weigh the rows by the loss's curvature at eta."""
        block, weights = problem.design.take(columns), sample.curvatures(problem, eta)
        if problem.loss.response == "survival":
            # Cox's curvature depends on a row's own time, which would tie the residuals to the
            # errors. Any weights leave the test valid, so the rows count as they are given.
            weights = sample.copies
            block = _within_strata(block, problem.y, weights)
        elif problem.spec.intercept:
            block = block.centred(weights)
        weights = np.maximum(weights, _LEAST_WEIGHT)
        return cls(block, weights, problem.free[columns], sample.observations)

    def apply(self, step: Step, nodes: Indices, n_jobs: int | None) -> Floats:
        """Return the table of `step` at the places `nodes`. A collinear column is undetermined."""
        batches = np.split(nodes, np.arange(_NODES_AT_ONCE, len(nodes), _NODES_AT_ONCE))
        seconds = _SECONDS_PER_ENTRY * len(nodes) * self.block.values.size
        jobs = choose_jobs(n_jobs, seconds, threads=True)
        task = partial(self._batch, step, self._unit_columns())
        return np.hstack(run_tasks(task, batches, n_jobs=jobs, threads=True, label="Debiasing"))

    @cached_property
    def _unit(self) -> Block:
        lengths = np.sqrt(self.block.squares(self.weights))
        return self.block.times(1 / np.where(lengths > 0, lengths, 1.0))

    def _unit_columns(self) -> kernel.Columns:
        """Return the columns times √weights, scaled to a length of 1."""
        if self._unit.sparse:
            return kernel.Columns(np.empty((0, 0)), sparse_rows(self._unit, self.weights))
        dense = self._unit.dense() * np.sqrt(self.weights)
        return kernel.Columns(np.ascontiguousarray(dense), NO_SPARSE_ROWS)

    def _batch(self, step: Step, columns: kernel.Columns, nodes: Indices) -> Floats:
        table = undetermined_table(len(nodes))
        with own_threads(most=1):  # As in a worker, so that sums are rounded alike.
            residuals = self._residuals(columns, nodes)
            known = np.linalg.norm(residuals, axis=1) > kernel.COLLINEAR
            table[:, known] = step(nodes[known], residuals[known] / np.sqrt(self.weights))
        return table

    def _residuals(self, columns: kernel.Columns, nodes: Indices) -> Floats:
        """Return √weights times each node's residual on the other columns, all of length 1."""
        p, roots = len(self.block), np.sqrt(self.weights)
        correlations = np.abs(self._unit.correlate(self._unit.take(nodes).dense() * self.weights))
        correlations[np.arange(len(nodes)), nodes] = -1.0  # No column is its own neighbour.
        count = min(_NEIGHBOURS, p - 1)
        neighbours = np.argpartition(-correlations, count)[:, :count].copy()
        lam = np.sqrt(_NODEWISE_SHARE * np.log(p) / self.size)
        # The kernel works in the second row of each.
        levels = np.tile(lam * ~self.free, (2, 1))
        places = np.tile(np.arange(p), (2, 1))
        residuals = np.zeros((len(nodes), len(roots) + 1))
        kernel.nodewise(columns, nodes, neighbours, levels, np.empty(p), places, residuals)
        # The last entry is the centring of sparse columns, which is applied only now.
        return residuals[:, :-1] + residuals[:, -1:] * roots / np.linalg.norm(roots)


def _within_strata(block: Block, y: Floats, weights: Floats) -> Block:
    """Return the columns less their means in each stratum, which a Cox model can't see."""
    strata = stratum_codes(y)
    if not np.ptp(strata):
        return block.centred(weights)
    job = f"Centring {len(block):,} columns in each stratum"
    require_memory(_BYTES_PER_ENTRY * len(block) * len(y), job, "Screen the features first.")
    totals = np.bincount(strata, weights)[strata]
    dense = [row - np.bincount(strata, weights * row)[strata] / totals for row in block.dense()]
    return Block(np.array(dense), np.zeros(len(block)))
