"""A model's terms placed on one data set: what every solver is given."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices, Mask, Matrix
from penreg.cached import cached_property
from penreg.data.block import Block
from penreg.data.dataset import Dataset
from penreg.data.design import Design, design_of
from penreg.data.fitted_rows import FittedRows
from penreg.data.fold_gram import FoldGram
from penreg.data.schema import Schema
from penreg.errors import UnsupportedError
from penreg.runtime.threads import CACHED_ENTRIES, by_rows
from penreg.solution import Solution
from penreg.stored import Stored
from penreg.terms.authorship import author, is_users, readied
from penreg.terms.compiled_gradient import CompiledGradient, CompiledLoss
from penreg.terms.constraint import Constraint
from penreg.terms.context import Context, Pilot
from penreg.terms.loss import Loss
from penreg.terms.penalty import Budget, Penalty
from penreg.terms.placed import PlacedPenalty
from penreg.terms.placed_constraints import Report
from penreg.terms.placement import place_terms
from penreg.terms.recognition.losses import read_loss
from penreg.terms.recognition.read_loss import Source
from penreg.terms.shrinkage import Shrinkage
from penreg.terms.unscaling import unscaled

#: The default tol. A looser one is no reason for zeros and ties to be less exact.
USUAL_TOL = 1e-7
_ROUND_OFF = 1e-14  # In the null model's loss, as a share of it.
_TINY = 1e-300  # Keeps a curvature that has underflowed from dividing by 0.
_PERIOD = 1_000_003  # A prime. Phases are taken modulo it, as the cosine of a huge number is slow.


@dataclass(frozen=True)
class Specification(Stored):
    """The terms and settings of a model, without data."""

    loss: Loss
    penalty: Penalty | None = None
    fixed: Penalty | None = None
    constraints: tuple[Constraint, ...] = ()
    intercept: bool = True
    standardize: bool = True
    solver: str = "auto"
    tol: float = USUAL_TOL

    @property
    def unpenalized(self) -> bool:
        """Whether no penalty would choose among a full set of dummies, so that one is dropped."""
        return self.penalty is None and self.fixed is None

    @property
    def y_spread(self) -> str | None:
        """The measure of y's scale, if the prediction is eta itself and so b has y's units."""
        loss, eta = self.loss.of_response(0), np.array([-1.0, 2.0])
        if loss.response != "numbers" or not np.array_equal(loss.mean(eta), eta):
            return None
        return "sd" if self.intercept or self.loss.centred else "rms"

    def has_penalty(self, kind: type) -> bool:
        """Tell whether the penalty, or the fixed one, has a part of this kind.

        :meta private:
        """
        penalties = filter(None, (self.penalty, self.fixed))
        return any(isinstance(part.term, kind) for each in penalties for part in each.parts)

    @property
    def may_be_native(self) -> bool:
        """Whether `solver` allows penreg's own methods."""
        return self.solver in ("auto", "native")

    @property
    def condensable(self) -> bool:
        """Whether the data's means and cross-products determine the fit."""
        limited = [term.penalty for term in self.constraints if isinstance(term, Budget)]
        penalties = filter(None, (self.penalty, self.fixed, *limited))
        terms = [*(part.term for each in penalties for part in each.parts), *self.constraints]
        built_in = not any(is_users(loss, "expression") for _, loss in self.loss.parts)
        return bool(self.loss.quadratic) and built_in and not any(t.needs_rows for t in terms)


@dataclass(frozen=True, eq=False)
class Problem:
    """Minimize Σ_i w_i l(y_i, offset_i + b0 + z_i'b) + fixed(b) + lam penalty(b).

    b holds the standardized coefficients. It lies between `lower` and `upper`, within `budgets`,
    and in the `general` constraints; the last two are keyed as in `PlacedConstraints`.
    For a loss of the residual, y has had the offset and the `level` of the null fit taken off, so
    that no digits are lost to them. `loss` may be tied to these rows, and y recoded for it;
    `stated_loss` is the one that predicts and scores others. A fold may have a `fold_gram`.
    """

    spec: Specification
    schema: Schema
    design: Design
    y: Floats
    offset: Floats
    level: float
    loss: Loss
    stated_loss: Loss
    penalty: PlacedPenalty
    fixed: PlacedPenalty
    lower: Floats
    upper: Floats
    boxes: dict[int, tuple[Floats, Floats]]
    budgets: dict[int, tuple[PlacedPenalty, float]]
    general: dict[int, Constraint]
    readings: tuple[str, ...] = ()
    reports: tuple[Report, ...] = ()
    fold_gram: FoldGram | None = None

    @classmethod
    def build(cls, spec: Specification, data: Dataset, pilot: Pilot) -> Problem:
        """Standardize the data and place each term on it."""
        if data.responses:
            raise UnsupportedError("This takes one response, with two classes at most.")
        centred = spec.intercept or spec.loss.centred
        design = design_of(data, centred, spec.standardize)
        (n, p), y = design.shape, data.y[design.rows]
        rows, learned = FittedRows(data, design.rows), readied(spec.loss, "learn", pilot)
        loss = readied(learned.seeing(rows), "on_rows", y, design.weights)
        source = Source(loss, y, design.weights)
        loss, y, stated_loss, of_loss = read_loss(
            learned, source, natively=spec.may_be_native, intercept=spec.intercept
        )
        offset = np.zeros(n) if data.offset is None else data.offset[design.rows]
        level = loss.best_constant(y, offset, design.weights) if spec.intercept else 0.0
        if loss.of_residual:
            y, offset = y - offset - level, np.zeros(n)
        else:
            offset = offset + level

        context = Context(
            data.schema, np.arange(p), pilot, data=rows, recognises=spec.may_be_native
        )
        terms = spec.penalty, spec.fixed, spec.constraints
        penalty, fixed, placed, schema = place_terms(loss, *terms, context, design, centred=centred)
        return cls(
            spec=spec,
            schema=schema,
            design=design,
            y=y,
            offset=offset,
            level=level,
            loss=loss,
            stated_loss=stated_loss,
            penalty=penalty,
            fixed=fixed,
            lower=placed.lower,
            upper=placed.upper,
            boxes=placed.boxes,
            budgets=placed.budgets,
            general=placed.general,
            readings=(*of_loss, *penalty.readings, *fixed.readings, *placed.readings),
            reports=placed.reports,
        )

    @property
    def rows(self) -> Indices:
        """The rows of the data that are fitted."""
        return self.design.rows

    @property
    def weights(self) -> Floats:
        """The rows' weights, which sum to 1."""
        return self.design.weights

    @property
    def penalties(self) -> list[PlacedPenalty]:
        """Every penalty in the objective or in a constraint."""
        return [self.penalty, self.fixed, *(placed for placed, _ in self.budgets.values())]

    @property
    def convex(self) -> bool:
        """Whether no penalty has a concave term."""
        return all(placed.convex for placed in self.penalties)

    @cached_property
    def coupled(self) -> Mask:
        """The coefficients seen by a term that is neither a `Shrinkage` nor a bound."""
        masks = [placed.coupled for placed in self.penalties]
        masks += [term.involves(len(self.lower)) for term in self.general.values()]
        return np.logical_or.reduce(masks)

    @property
    def has_mixed_groups(self) -> bool:
        """Whether a group of the fixed penalty has both penalized and unpenalized columns."""
        fixed, shrunk = self.fixed.shrinkage, self.penalty.support
        if fixed.groups is None:
            return False
        unshrunk_in_group = fixed.group_sums((self.movable & ~shrunk).astype(float))
        return bool((shrunk & (fixed.groups >= 0) & (unshrunk_in_group > 0)).any())

    @cached_property
    def linear_rows(self) -> dict[int, tuple[Matrix, Floats, Floats]]:
        """The general constraints that are lower <= A b <= upper, on the standardized b."""
        stated = {index: term.rows(len(self.lower)) for index, term in self.general.items()}
        return {
            index: (rows[0].multiply(1 / self.design.scale).tocsr(), *rows[1:])
            for index, rows in stated.items()
            if rows
        }

    @cached_property
    def linear(self) -> tuple[Matrix, Floats, Floats]:
        """All of `linear_rows` stacked, if there are any."""
        from scipy.sparse import vstack

        matrices, lower, upper = zip(*self.linear_rows.values(), strict=True)
        return vstack(matrices, format="csr"), np.concatenate(lower), np.concatenate(upper)

    @cached_property
    def linear_transposed(self) -> Matrix:
        """A' for the rows of `linear`."""
        return self.linear[0].T

    def linear_sizes(self, coef: Floats) -> Floats:
        """Return the size of the terms that each row of `linear` sums; at least a typical one."""
        magnitudes, typical = self._linear_magnitudes
        return np.maximum(magnitudes @ np.abs(coef), typical)

    @cached_property
    def _linear_magnitudes(self) -> tuple[Matrix, Floats]:
        magnitudes = abs(self.linear[0])
        typical = self.eta_unit / np.where(self.design.norms > 0, self.design.norms, np.inf)
        return magnitudes, magnitudes @ typical / np.maximum(np.diff(magnitudes.indptr), 1)

    @cached_property
    def origin_is_feasible(self) -> bool:
        """Whether `origin` is known to meet every constraint."""
        every, origin = np.arange(len(self.origin)), self.origin[None]
        if any(placed.value(every, origin)[0] > limit for placed, limit in self.budgets.values()):
            return False
        sums = ((A @ self.origin, lower, upper) for A, lower, upper in self.linear_rows.values())
        within = all(((lower <= total) & (total <= upper)).all() for total, lower, upper in sums)
        return within and len(self.linear_rows) == len(self.general)

    @property
    def free(self) -> Mask:
        """The coefficients that no penalty or constraint involves."""
        free = self.movable & ~self.coupled & np.isinf(self.lower) & np.isinf(self.upper)
        for placed in self.penalties:
            free &= ~placed.shrinkage.support
        return free

    @cached_property
    def origin(self) -> Floats:
        """The point within the bounds that is nearest to zero."""
        return np.minimum(np.maximum(self.lower, 0.0), self.upper)

    @cached_property
    def movable(self) -> Mask:
        """The coefficients that anything could move from `origin`."""
        seen = self.design.varies(self.loss.seen_contrasts(self.y))
        return (self.lower < self.upper) & (seen if seen.all() else seen | self.coupled)

    @cached_property
    def saturated_loss(self) -> float:
        """The mean loss of a perfect fit."""
        return float(self.loss.saturated(self.y) @ self.weights)

    @cached_property
    def loss_unit(self) -> float:
        """The null model's loss above the saturated model's, or 1: the unit of gaps."""
        null = float(self.mean_loss(self.offset))
        if not np.isfinite(null):  # With no intercept, eta = 0 may be outside a custom domain.
            return abs(self.saturated_loss) or 1.0
        above = null - self.saturated_loss
        if above > _ROUND_OFF * abs(null):
            return above
        return abs(null) or 1.0

    @cached_property
    def eta_unit(self) -> float:
        """A typical change in the linear predictor."""
        if self.loss.likelihood and self.loss.smooth:  # Large counts pin eta down closely.
            curvature = float(self.loss.curvature(self.y, self.offset) @ self.weights)
            return min(1.0, np.sqrt(2 * self.loss_unit / (curvature + _TINY)))
        if not (self.loss.of_residual or self.loss.in_y_units):
            return 1.0
        return float(np.abs(self.y - self.offset) @ self.weights) or 1.0

    @cached_property
    def gradient_units(self) -> Floats:
        """A typical size of each column's entry in the loss's gradient."""
        norms = self.design.norms
        return self.loss_unit / self.eta_unit * np.where(norms > 0, norms, 1.0)

    @cached_property
    def balanced_lam(self) -> float:
        """A lambda at which the penalty of a dense fit of typical size is about the null loss."""
        columns = np.flatnonzero(self.penalty.support & (self.design.norms > 0))
        size = self.eta_unit * np.sqrt(min(len(self.y), len(columns))) / max(len(columns), 1)
        phases = np.arange(len(columns)) ** 2 % _PERIOD
        uneven = 1 + np.cos(phases) / 2  # So that a penalty on differences is not 0.
        typical = size * uneven / self.design.norms[columns]
        value = abs(float(self.penalty.value(columns, typical[None])[0]))
        return self.loss_unit / value if 0 < value < np.inf else 1.0

    def predictor(self, block: Block, coefs: Floats, intercepts: Floats) -> Floats:
        """Return eta for each row of `coefs`."""
        eta = block.predict(coefs)
        if self._offset_varies:
            eta += self.offset
        else:
            intercepts = intercepts + self.offset[0]
        if intercepts.any():
            eta += intercepts[..., None]
        return eta

    @cached_property
    def _offset_varies(self) -> bool:
        return not self.loss.of_residual and bool(np.ptp(self.offset))

    def all_coefs(self, solution: Solution, points: int | slice = slice(None)) -> Floats:
        """Return every standardized coefficient, zeros included, at one point or at several."""
        coefs = solution.coefs[points]
        full = np.zeros((*coefs.shape[:-1], len(self.lower)))
        full[..., solution.columns] = coefs
        return full

    def eta(self, solution: Solution) -> Floats:
        """Return the linear predictor of each point of a solution."""
        block = self.design.take(solution.columns)
        return self.predictor(block, solution.coefs, solution.intercepts)

    def predict_rows(self, data: Dataset, rows: Indices, solution: Solution) -> Floats:
        """Return eta in the data's units on any rows of the data, such as those held out."""
        eta = self.design.take(solution.columns, rows).predict(solution.coefs)
        eta += (solution.intercepts + self.level)[:, None]
        absent_levels = self.design.absent_levels(self.schema, solution.columns, solution.coefs)
        for dummies, effects in absent_levels:
            eta += np.outer(effects, data.X[:, dummies][rows].sum(axis=1))
        return eta if data.offset is None else eta + data.offset[rows]

    def by_response(self, solution: Solution) -> tuple[Design, Indices, Floats, Floats]:
        """Return one response's design, the features used, and coefficients and intercepts on it.

        Those have a row for each response at each point in turn, and leave out `level`.
        """
        return self.design, solution.columns, solution.coefs, solution.intercepts

    def mean_loss(self, eta: Floats) -> Floats:
        """Return the mean loss for each row of `eta`."""
        return self.row_mean(self.loss.value, eta)

    def row_mean(self, function: Callable[..., Floats], *arrays: Floats) -> Floats:
        """Return the weighted mean of ``function(y, *arrays)``, for each row of the arrays."""
        if not self._in_pieces(arrays[0]):
            return function(self.y, *arrays) @ self.weights
        return by_rows(partial(self.row_mean, function), np.empty(len(arrays[0])), *arrays)

    def dual(self, eta: Floats) -> Floats:
        """Return theta = -w dl / d eta, so that Z'theta is minus the gradient in b."""
        if self.compilable:
            return self.compiled_dual()(eta)
        if not self._in_pieces(eta):
            return self.loss.gradient(self.y, eta) * -self.weights
        return by_rows(self.dual, np.empty(eta.shape), eta)

    @cached_property
    def compilable(self) -> bool:
        """Whether the loss is a multiple of one whose gradient kernels can call."""
        (_, loss), *others = self.loss.parts
        if others or not isinstance(loss, CompiledLoss):
            return False
        return author(loss, "compiled") is author(loss, "gradient")

    def compiled_dual(self) -> CompiledGradient:
        """Return `dual` as a function that kernels can call."""
        ((multiple, loss),) = self.loss.parts
        assert isinstance(loss, CompiledLoss)
        return loss.compiled(self.y, -multiple * self.weights)

    def _in_pieces(self, eta: Floats) -> bool:
        """Tell whether eta outgrows the cache, and the loss is in NumPy, which threads can run."""
        return eta.size > max(CACHED_ENTRIES, len(self.y)) and self.loss.defines("value")

    def shrinkage(self, lam: float | Floats, columns: Indices | None = None) -> Shrinkage:
        """Return the shrinkage in fixed + lam * penalty, on all columns or on some."""
        fixed, penalty = self.fixed.shrinkage, self.penalty.shrinkage
        penalty = (penalty if columns is None else penalty.take(columns)).times(lam)
        if not fixed.powers and fixed.groups is None:
            return penalty
        return (fixed if columns is None else fixed.take(columns)) + penalty

    def unscale(self, columns: Indices, coefs: Floats, intercepts: Floats) -> tuple[Floats, Floats]:
        """Return coefficients and intercepts in the data's units."""
        raw = unscaled(columns, coefs, self.design.scale, self.boxes.values(), self.penalties)
        of_means = self.spec.intercept * (raw @ self.design.mean[columns])
        return raw, intercepts + self.level - of_means

    @property
    def stated(self) -> tuple[Specification, Schema]:
        """The model and its features, as results show them."""
        return self.spec, self.schema

    @property
    def stated_size(self) -> int:
        """The number of coefficients that results show. Any others follow them."""
        return len(self.lower)

    def in_data_units(self, solution: Solution) -> tuple[Indices, Floats, Floats, Floats]:
        """Return the features used, their coefficients raw and standardized, and the intercepts."""
        coefs, intercepts = self.unscale(solution.columns, solution.coefs, solution.intercepts)
        return solution.columns, coefs, solution.coefs, intercepts

    def reported(self, multipliers: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return a multiplier for each of the model's constraints, from those of their parts."""
        left = iter(multipliers)
        return tuple(join(list(islice(left, parts))) for parts, join in self.reports)

    def pinned(self) -> Problem:
        """Return the limit as lambda grows: each shrunk coefficient held as near 0 as allowed."""
        return self.unpenalized().holding(self.penalty.support, self.origin)

    def holding(self, held: Mask, coef: Floats | float) -> Problem:
        """Return the problem with some coefficients held at their values in `coef`."""
        lower, upper = (np.where(held, coef, edge) for edge in (self.lower, self.upper))
        return replace(self, lower=lower, upper=upper)

    def unpenalized(self) -> Problem:
        """Return the problem at lambda = 0, with nothing to choose among its solutions."""
        return replace(self, penalty=self.penalty.dropped())

    def unpenalized_in_domain(self) -> Problem:
        """Return the limit as lambda falls to 0, for a penalty that is not finite everywhere."""
        return replace(self.unpenalized(), fixed=self.fixed.with_domain_of(self.penalty))

    def leaves_domain(self, columns: Indices, coefs: Floats) -> bool:
        """Tell whether the penalty is infinite or undefined at some row of `coefs`."""
        return not np.isfinite(self.penalty.value(columns, coefs)).all()
