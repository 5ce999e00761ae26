"""The general native method: any loss that is smooth or has a prox, and any penalty with a prox.

It is the proximal method of multipliers (Rockafellar 1976). Each round solves the problem with a
faint ridge around the last point, of strength 1 / sigma: see `newton`, and `schedule` for sigma.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.errors import ConvergenceError, InfeasibleError
from penreg.problem import USUAL_TOL, Problem
from penreg.runtime.parallel import stop_if_abandoned
from penreg.runtime.threads import hold_new_blas
from penreg.solvers.certificate import certify
from penreg.solvers.forecast import MOST_NODES, forecast
from penreg.solvers.iterates import Dual, Iterates
from penreg.solvers.method import Method, Segment
from penreg.solvers.optimality import is_kinked
from penreg.solvers.proximal import pivots
from penreg.solvers.proximal.newton import State, Subproblem, proximal_step
from penreg.solvers.proximal.regularizer import Regularizer, negligible_residual
from penreg.solvers.proximal.rows import FixedRows, Rows, rows_for
from penreg.solvers.proximal.schedule import Schedule
from penreg.solvers.working_set import WorkingSet

# Its systems are dense, and have the smaller of the numbers of rows and of moving columns.
_LARGEST_SYSTEM = 4000
_LARGEST_BLOCK = 50_000_000  # Entries of sparse X that are worth making dense.
_MANY_CONSTRAINTS = 300  # More than this, and than the rows, would set the size of its systems.
_MOST_ROUNDS = 60
_FINER = 0.3  # Each round is solved to this share of a negligible residual.
# The constraints hold to this many typical units, and the certificate allows three times as much.
_FEASIBLE = 3e-10
_NEARLY_TIED = 10 * _FEASIBLE  # Errors of that size add up along a run.
_ROUND_OFF = 1e-11  # A coefficient that moves eta by less than this share is a zero.
# A forecast is trusted down to this share of the last lambda.
_REACH = 0.25
_WORTH_CERTIFYING = 10.0  # A point seldom passes with a residual over this many times the gap.
_STALLED = 'The augmented Lagrangian method stalled. Try solver="cvxpy".'
_INFEASIBLE = 2  # `milp`'s status.


class AugmentedLagrangian(Method):
    """Solves one lambda at a time, from a forecast of both the coefficients and the dual."""

    title = "the native augmented Lagrangian method"
    name = "augmented Lagrangian"
    threads = False  # Its steps are short NumPy calls, so threads would only wait for the GIL.

    def __init__(self, problem: Problem) -> None:
        import scipy.linalg  # noqa: F401

        hold_new_blas()  # SciPy's own BLAS threads would stall each small factorization.
        super().__init__(problem)
        self._schedule = Schedule()
        self._columns: Indices | None = None  # Those for which `_h` and `_rows` were made.
        self._h: Regularizer
        self._rows: Rows
        # Only squared loss has a dual that balances the intercept exactly before the last round.
        loose = problem.spec.tol > USUAL_TOL and Regularizer.is_needed(problem)
        self._may_stop_early = loose and bool(problem.loss.quadratic and problem.loss.has_prox)
        self._enough = 0.0  # The gap at which a point is taken before its residuals vanish.
        # Forecasts need such points' own duals.
        self._unshrunk: WeakKeyDictionary[Dual, Dual] = WeakKeyDictionary()
        total = problem.shrinkage(1.0)
        self._kinked = is_kinked(total)
        curved = total.curved and problem.loss.smooth and not problem.spec.constraints
        self._smooth = bool(curved and not (self._kinked.any() or problem.coupled.any()))
        self.memory = MOST_NODES if self._smooth else 2
        self.estimates_budgets = pivots.suits(problem)

    @classmethod
    def refusal(cls, problem: Problem) -> str | None:
        if not (problem.loss.has_prox or problem.loss.smooth):
            return f"{problem.loss!r} does not offer two derivatives"
        if problem.budgets or len(problem.general) > len(problem.linear_rows):
            return "it takes no constraints other than Bounds and Linear"
        if problem.loss.whole and not problem.loss.has_prox:
            return "it takes SquareRoot() only by itself"
        n, p = problem.design.shape
        constraints = sum(len(rows[1]) for rows in problem.linear_rows.values())
        if constraints > max(n, _MANY_CONSTRAINTS):
            return "so many linear constraints are better kept sparse"
        if min(n + constraints, p) > _LARGEST_SYSTEM or (
            problem.design.sparse and n * p > _LARGEST_BLOCK
        ):
            return "X is too large for its dense systems"
        return Regularizer.refusal(problem)

    def needed(self) -> Indices:
        return Regularizer.needed(self.problem)

    def trace(
        self, working: WorkingSet, starts: Iterates, segment: Segment
    ) -> tuple[Iterates, int]:
        if segment.by_budget:
            return pivots.at_budget(working, starts.coefs[-1], float(segment.targets[0])), 1
        # A budget search asks for one lambda at a time, and needs each penalty to many digits.
        rough = self._may_stop_early and len(segment.targets) > 1
        self._enough = segment.accuracy / self.problem.loss_unit if rough else 0.0
        return super().trace(working, starts, segment.within(_REACH, starts.lams[-1]))

    def solve(self, working: WorkingSet, lam: float, starts: Iterates) -> Iterates:
        problem = self.problem
        if self._columns is not working.columns:
            _require_feasible(working)
            self._h = Regularizer(problem, working.columns)
            self._rows = rows_for(problem)(problem, working, self._h.metric)
            self._columns = working.columns
        x, dual = self._forecast(working, starts, lam)
        h, rows = self._h, self._rows
        for state, residual in self._rounds(h, rows, lam, rows.begin(x, dual)):
            if 0 < residual < _WORTH_CERTIFYING * self._enough:
                point = self._with_shrunk_dual(_point(working, h, rows, state, lam))
                certified = certify(problem, point, (self.solver, self.name), working.block)
                if certified.gaps[0] <= self._enough:
                    return point
        # Even after a stall it may be near enough, which is for the certificate to say.
        return _point(working, h, rows, state, lam)

    def least_penalty(self, working: WorkingSet, eta: Floats | None) -> Iterates:
        problem = replace(self.problem, fixed=self.problem.fixed.dropped())
        working.add(self.needed())
        _require_feasible(working)
        h = Regularizer(problem, working.columns)
        rows = FixedRows(problem, working, h.metric, eta)
        start = rows.begin(np.zeros(len(rows.rows)), Dual(np.empty(0)))
        *_, (state, residual) = self._rounds(h, rows, problem.balanced_lam, start)
        if residual:
            raise ConvergenceError(_STALLED)
        return _point(working, h, rows, state, 0.0)

    def _rounds(
        self, h: Regularizer, rows: Rows, lam: float, centre: State
    ) -> Iterator[tuple[State, float]]:
        """Yield each round's centre and residual, which is given as 0 once it is negligible."""
        problem, schedule = self.problem, self._schedule
        wanted = negligible_residual(problem)
        intercept = np.full(rows.intercept, problem.eta_unit**2)
        # A `Linear` row's unit grows with its columns, and coupled ones are not projected onto it.
        coupled = int((~h.uncoupled).sum()) if problem.linear_rows else 0
        allowed = _FEASIBLE / np.sqrt(max(coupled, 1))
        schedule.begin()
        pattern = None
        for _ in range(_MOST_ROUNDS):
            stop_if_abandoned()
            x_step, z_step = schedule.x_step, schedule.z_step
            inner, outer = h.at(lam, x_step), partial(rows.prox, centre, z_step)
            steps = np.concatenate([inner.steps * problem.loss_unit, x_step * intercept])
            subproblem = Subproblem(
                rows.rows, rows.linear, inner, outer, steps, x_step, z_step, problem.loss_unit
            )
            floor = max(_FINER * wanted, schedule.round_off)
            with np.errstate(over="ignore", invalid="ignore"):  # That ends in the error below.
                step = proximal_step(subproblem, centre, pattern, floor)
                move = step.state.x - centre.x
                centre, model_error = rows.advance(centre, step.state, float(move @ (move / steps)))
            if not np.isfinite(centre.x).all():
                raise ConvergenceError(_STALLED)
            spoilt = step.at_round_off or np.isinf(model_error)
            pattern = None if spoilt else step.subgradients
            schedule.update(step, rows.gradient_size(centre), wanted, spoilt=spoilt)
            # Where the certificate takes the loss's own gradient, a miss in z is one in that too.
            feasible = step.primal_residual <= (allowed if problem.loss.has_prox else wanted)
            residual = max(step.dual_residual, model_error)
            if feasible and residual <= wanted:
                yield centre, 0.0
                return
            yield centre, max(residual, step.primal_residual)

    def _with_shrunk_dual(self, point: Iterates) -> Iterates:
        """Spend half the allowed gap on shrinking the dual, so that it is feasible despite errors.

        Shrinking by a share e adds about e lam P(b) to a norm's Fenchel gap, and e² to the loss's.
        """
        problem, gap, (dual,) = self.problem, self._enough, point.duals or ()
        penalty = point.lams[0] * problem.penalty.value(point.columns, point.coefs)[0]
        kept = 1 - gap / 2 / (abs(penalty) / problem.loss_unit + np.sqrt(gap))
        shrunk = Dual(kept * dual.theta, None if dual.prices is None else kept * dual.prices)
        self._unshrunk[shrunk] = dual
        return replace(point, duals=[shrunk])

    def _forecast(self, working: WorkingSet, starts: Iterates, lam: float) -> tuple[Floats, Dual]:
        problem, n = self.problem, len(self.problem.y)
        duals = starts.duals or [Dual(theta) for theta in starts.thetas(problem, working.block)]
        duals = [self._unshrunk.get(dual, dual) for dual in duals]
        none = np.zeros(len(problem.linear[1]) if problem.linear_rows else 0)
        points = [
            np.concatenate(
                [coef, [intercept], dual.theta, none if dual.prices is None else dual.prices]
            )
            for coef, intercept, dual in zip(starts.coefs, starts.intercepts, duals, strict=True)
        ]
        kinked = None if self._smooth else self._kinked[working.columns]
        ahead, size = forecast(starts.lams.tolist(), points, lam, kinked), len(working) + 1
        x = ahead[: len(working) + self._rows.intercept]
        return x, Dual(ahead[size : size + n], ahead[size + n :])


def _require_feasible(working: WorkingSet) -> None:
    """Refuse linear constraints that no coefficients on these columns meet."""
    if working.problem.origin_is_feasible:
        return
    if not len(working) or _contradictory(working):
        raise InfeasibleError(
            "The problem is infeasible: no coefficients satisfy all the constraints. Loosen or "
            "remove one."
        )


def _contradictory(working: WorkingSet) -> bool:
    """Return whether the linear constraints and the bounds on these columns exclude each other."""
    from scipy.optimize import Bounds, LinearConstraint, milp

    problem, columns = working.problem, working.columns
    A, lower, upper = problem.linear
    units = problem.loss_unit / problem.gradient_units[columns]
    A = A[:, columns].toarray() * units
    sizes = np.abs(A).max(axis=1, initial=0.0)
    sizes[sizes == 0] = 1.0
    rows = LinearConstraint(A / sizes[:, None], lower / sizes, upper / sizes)
    box = Bounds(working.lower / units, working.upper / units)
    return milp(0 * units, constraints=rows, bounds=box).status == _INFEASIBLE


def _point(working: WorkingSet, h: Regularizer, rows: Rows, state: State, lam: float) -> Iterates:
    """Return a state as a point, with its round-off cleared from zeros and from `Linear` rows."""
    problem, columns = working.problem, working.columns
    coef, intercept = state.x[: len(columns)], state.x[len(columns) :].sum()
    sizes = np.abs(coef) * problem.gradient_units[columns] / problem.loss_unit  # Typically 1.
    negligible = sizes < _ROUND_OFF * sizes.max(initial=1.0)
    coef = np.where(negligible & working.held[columns] & h.uncoupled, 0.0, coef)
    if problem.linear_rows:
        if (problem.linear[1] < problem.linear[2]).any():
            # An inequality can hold a tie in the penalty's place, but only to its own accuracy.
            snapped = h.snapped(coef, _NEARLY_TIED * problem.loss_unit / problem.gradient_units)
            snapped = np.clip(snapped, working.lower, working.upper)
            coef = snapped if rows.hold_at(snapped) else coef
        free = (coef != 0) & (working.lower < coef) & (coef < working.upper) & h.uncoupled
        coef = np.clip(rows.projected(coef, free), working.lower, working.upper)
    return Iterates.one(columns, coef + 0.0, intercept, lam, rows.dual(state))
