"""Proximal Newton on tall Dask data, at one pass a step (Lee, Sun and Saunders 2014).

The usual solvers minimize each quadratic model, in any form. The model's dual,
theta = -w (g + h Δ), is a dual point of the true problem too, and the penalty's part of the gap is
the same in both. So the next pass, which gives the next model, certifies the step by adding the
true loss's Fenchel gap at theta.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from penreg.arrays import Floats
from penreg.cached import cached_property
from penreg.data.condense import MOST_COLUMNS
from penreg.data.lazy_design import LazyDesign
from penreg.errors import ConvergenceError, UnboundedError, UnsupportedError
from penreg.problem import Problem
from penreg.runtime.parallel import stop_if_abandoned
from penreg.solution import Solution
from penreg.solvers.base import Form, Routed, Solver
from penreg.solvers.certificate import FEASIBLE, gap_error
from penreg.solvers.expanded import ExpandedProblem
from penreg.solvers.expansion import Expansion, Passes, Site, features_of
from penreg.terms.written import has_users_formula

_METHOD = "proximal Newton on condensed rows"
_MOST_STEPS = 200
_SHARES: Floats = 0.5 ** np.arange(1.0, 30)  # Of a step that went too far. One pass tries them all.
_ROUND_OFF = 1e-13  # In an objective, as a share of its size.
# Near a minimum, Newton's steps vanish. Towards infinity, each adds about 1 to some margin. So a
# fit has run away once several steps in a row are long, and gain only this share of the null loss.
_LONG_STEP, _NO_GAIN, _IN_A_ROW = 0.5, 1e-9, 3
# A robust loss is first widened until its curved part holds about so many rows for each
# coefficient, or this share of them all.
_CURVED_ROWS, _CURVED_SHARE = 20, 0.5
# As in a barrier method, it is narrowed, by this factor, only once a step promises little: at most
# this many times the loss of one row at the knee, for each coefficient.
_NARROWING, _LITTLE = 3.0, 0.5
_AT_REST = 1e-12  # A step of this share of a typical change in eta is round-off.

#: Solves a quadratic model, given its route and how much less its loss is than the true one.
_Solve = Callable[[Routed, float], Solution]


def require_smooth(problem: Problem) -> None:
    """Refuse a user's loss on Dask data if, once read on y, it has no two derivatives."""
    written = any(has_users_formula(term) for _, term in problem.spec.loss.parts)
    if problem.design.is_lazy and written and not problem.loss.smooth:
        raise UnsupportedError(
            f"Dask data need a smooth loss, and {problem.spec.loss!r} has a kink or was not "
            "recognised. Write a Loss subclass with two derivatives, or call .compute() on X."
        )


class Reweighted(Solver):
    """Solves a problem with a smooth loss by repeated weighted condensing."""

    def __init__(self, route: type[Routed], problem: Problem) -> None:
        super().__init__(problem)
        self._route = route
        self._starts: dict[str, Expansion] = {}  # The null fit, and the last one.

    @staticmethod
    def suits(problem: Problem) -> bool:
        """Tell whether X is tall and stays with Dask, and the problem has a convex model.

        Otherwise the usual solvers fetch the columns of their working set.
        """
        features, loss = features_of(problem), problem.loss
        if not (isinstance(features, LazyDesign) and features.tiles.tall and problem.convex):
            return False
        by_rows = loss.response == "classes" or not loss.joint
        return loss.smooth and by_rows and problem.stated_size <= MOST_COLUMNS

    def plan(self) -> tuple[str, str]:
        choice = self._route(ExpandedProblem(self.problem, self._origin).problem).explain()
        return choice.solver, f"{_METHOD}, with each step by {choice.method}"

    def lam_max(self) -> float:
        return self._lam_max

    def penalized(self, lams: Floats) -> Solution:
        return self._follow(lams, "lam")

    def constrained(self, budgets: Floats) -> Solution:
        return self._follow(budgets, "budget")

    def loss_constrained(self, limits: Floats) -> Solution:
        return self._follow(limits, "max_loss")

    @cached_property
    def _passes(self) -> Passes:
        return Passes(self.problem)

    @cached_property
    def _origin(self) -> Expansion:
        zero = Site(np.zeros(len(self.problem.lower) + 1))
        return self._passes.expand(zero, zero)

    @cached_property
    def _lam_max(self) -> float:
        """That of the quadratic model at the null fit, where the two have one gradient."""
        problem = self.problem

        def of_model(at: Expansion) -> float:
            return self._route(ExpandedProblem(problem, at).problem).lam_max()

        def null_fit(route: Routed, constant: float) -> Solution:
            return route.solve(np.array([2 * route.lam_max() or 1.0]))

        lam = of_model(self._origin)
        if np.isinf(lam) or not problem.penalty.support.any():
            return lam
        self._minimize(null_fit, 0.0, "null")
        self._starts["null"] = self._starts["last"]
        return of_model(self._starts["null"])

    def _follow(self, targets: Floats, form: Form) -> Solution:
        def solve(target: float, route: Routed, constant: float) -> Solution:
            return route.solve(np.array([target - constant * (form == "max_loss")]), form)

        return Solution.join([self._minimize(partial(solve, t), t, form) for t in targets.tolist()])

    def _minimize(self, solve: _Solve, target: float, form: str) -> Solution:
        """Take Newton steps until one is certified."""
        problem, unit, idle = self.problem, self.problem.loss_unit, 0
        here, feasible = self._start(target, form)
        if (width := self._first_width(here)) > 1 and not self._is_at_rest(target, form):
            wide = Site(here.point, width, width)
            here = self._passes.expand(wide, wide)
        for _ in range(_MOST_STEPS):
            stop_if_abandoned()
            if here.products is None:  # Every row is fitted so well that its curvature underflows.
                raise ConvergenceError(f"The solver ({_METHOD}) diverged. Raise lambda.")
            model = ExpandedProblem(problem, here)
            found = model.restore(solve(self._route(model.problem), model.constant))
            point, lam = np.append(problem.all_coefs(found, 0), found.intercepts), found.lams[0]
            price = lam if form != "budget" and lam < np.inf else 0.0
            promised = self._objective(point, found.losses[0] + model.constant, price)
            gain = self._objective(here.point, here.loss, price) - promised
            there = self._moved(here, point, gain)
            # The model's solver moved theta a little to make it feasible, and the two errors add.
            gap = (np.sqrt(there.gap / unit) + np.sqrt(found.gaps[0])) ** 2
            if form == "max_loss":
                gap += self._beside_limit(there, found, model.constant, target)
            running = there.reach > _LONG_STEP and self._may_run_away(lam)
            if gap <= problem.spec.tol and not running:
                self._starts["last"] = there
                return replace(
                    found,
                    losses=np.array([there.loss]),
                    gaps=np.array([gap]),
                    dual_bound=found.dual_bound and problem.loss.has_conjugate,
                )
            before = self._objective(here.point, here.losses[2], price)  # Both are at one width.
            after = self._objective(point, there.losses[1], price)
            idle = (idle + 1) * (running and abs(before - after) < _NO_GAIN * unit)
            if idle == _IN_A_ROW:
                raise self._separation(point - here.point)
            # The model's own solution may be worse than `here` by as much as its gap.
            slack = _ROUND_OFF * (abs(before) + unit) + min(found.gaps[0], problem.spec.tol) * unit
            if feasible and not after <= before + slack:
                there = self._shortened(here, point, price)
            here, feasible = there, True
        raise gap_error(_METHOD, gap, lam)

    def _start(self, target: float, form: str) -> tuple[Expansion, bool]:
        """Return the best point so far, and whether it is feasible."""
        problem, starts = self.problem, list(self._starts.values())
        if problem.origin_is_feasible and not problem.origin.any():
            starts.append(self._origin)
        if form == "budget":
            starts = [at for at in starts if self._spent(at.point) <= target * (1 + FEASIBLE)]
        if not starts:
            return self._origin, False
        if form == "max_loss":
            return min(starts, key=lambda at: abs(at.loss - target)), True
        if form == "null":
            return min(starts, key=lambda at: self._spent(at.point)), True
        price = target * (form == "lam")
        return min(starts, key=lambda at: self._objective(at.point, at.loss, price)), True

    def _moved(self, here: Expansion, point: Floats, gain: float) -> Expansion:
        """Return the expansion after a step that promises a `gain`. Staying put needs no pass."""
        problem, (_, former, width) = self.problem, here.site
        length = np.abs(point - here.point) @ np.append(problem.design.norms, 1.0)
        if former == 1 and length <= _AT_REST * problem.eta_unit:
            return here._replace(gap=0.0, reach=0.0)
        narrower = width
        if width > 1:
            at_knee = width * problem.loss.tail_start * self._steepest
            if gain <= _LITTLE * at_knee * len(point) / len(problem.y):
                narrower = max(width / _NARROWING, 1.0)
        return self._passes.expand(Site(point, width, narrower), here.site)

    def _shortened(self, here: Expansion, end: Floats, price: float) -> Expansion:
        """Return the best of the points a half, a quarter and so on of the way to `end`."""
        points = here.point + np.outer(_SHARES, end - here.point)
        losses = self._passes.losses(here.site, end, _SHARES)
        objectives = [self._objective(*pair, price) for pair in zip(points, losses, strict=True)]
        best = points[np.argmin(np.nan_to_num(objectives, nan=np.inf))]
        site = Site(best, here.site.width, here.site.width)
        return self._passes.expand(site, site)

    def _first_width(self, at: Expansion) -> float:
        """Return how many times wider the loss must be for enough rows to have curvature."""
        problem, loss = self.problem, self.problem.loss
        if not (loss.robust and loss.has_conjugate):
            return 1.0
        share = min(_CURVED_ROWS * len(at.point) / len(problem.y), _CURVED_SHARE)
        typical_residual = (at.loss - problem.saturated_loss) / self._steepest
        return float(share * typical_residual / loss.tail_start)

    @property
    def _steepest(self) -> float:
        return float(np.abs(self.problem.loss.score_range).max())

    def _is_at_rest(self, target: float, form: str) -> bool:
        """Tell whether the start is known to be the null fit, whose zeros widening could spoil."""
        if form == "null":
            return not self.problem.free.any()
        return form == "lam" and "null" in self._starts and target >= self._lam_max

    def _objective(self, point: Floats, loss: float, price: float) -> float:
        fixed = self.problem.fixed.value(np.arange(len(point) - 1), point[None, :-1])[0]
        return float(loss + fixed + (price * self._spent(point) if price else 0.0))

    def _spent(self, point: Floats) -> float:
        return float(self.problem.penalty.value(np.arange(len(point) - 1), point[None, :-1])[0])

    def _beside_limit(self, at: Expansion, found: Solution, constant: float, limit: float) -> float:
        """Return what the model's error in the loss adds to the gap; infinity past the limit."""
        unit, miss = self.problem.loss_unit, at.loss - found.losses[0] - constant
        over = self._objective(at.point, at.loss, 0.0) - limit
        broken = min(over, miss) > FEASIBLE * abs(limit) / 2 + _ROUND_OFF * unit / 10
        return np.inf if broken else abs(miss) / unit

    def _may_run_away(self, lam: float) -> bool:
        """Tell whether the loss can fall for ever, and some column has no shrinkage to stop it."""
        problem = self.problem
        held = problem.fixed.shrinkage.support | (problem.penalty.shrinkage.support & (lam > 0))
        return problem.loss.defines("margins") and bool((problem.movable & ~held).any())

    def _separation(self, step: Floats) -> UnboundedError:
        problem = self.problem
        name = problem.schema.names[np.argmax(np.abs(step[:-1]) * problem.design.norms)]
        return UnboundedError(
            f"{problem.stated_loss!r} has no minimum, because of perfect separation: the "
            f"likelihood rises for ever as coefficients such as that of {name!r} grow. Give a "
            "penalty that covers each, such as L1(), with lambda above 0; or add "
            "fixed=0.001 * L2()."
        )
