"""Each model written out by hand in CVXPY, sharing no code with penreg.

A new loss or penalty joins the harness as one line of ``LOSSES`` or ``PENALTIES``.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import cvxpy as cp
import numpy as np

import penreg as pr

# Correlated columns with unlike means and scales, and heavy-tailed noise.
_rng = np.random.default_rng(7)
_Z = _rng.normal(size=(41, 8)) + 0.4 * _rng.normal(size=(41, 1))
X = (_Z + _rng.uniform(-0.5, 0.5, 8)) * [1, 3, 0.5, 1, 2, 1, 0.7, 1.5]
Y = 1 + _Z @ [2, -1.5, 0, 0, 1, 0, 0, 0] + 0.5 * _rng.standard_t(4, 41)
WEIGHTS = _rng.uniform(0.2, 3, 41)
OFFSET = 0.5 * _rng.normal(size=41)
W = np.array([1, 0.5, 2, 0, 1, 3, 1, 1.5])


@dataclass(frozen=True, eq=False)
class Term:
    """A penreg term and its formula: of the residuals, or of (scaled, raw) coefficients."""

    term: object
    formula: Callable
    #: "linear" or "quadratic" if the formula is so piece by piece, else "power".
    shape: str
    #: Whether the term holds coefficients at exactly zero.
    sparse: bool = False
    #: Whether the native solver must take it.
    native: bool = False


def l1(b, _raw=None):
    return cp.sum(cp.abs(b))


def l2(b, _raw=None):
    return cp.sum_squares(b)


def pinball(r, tau):
    return cp.maximum(tau * r, (tau - 1) * r)


LOSSES = {
    "squared": Term(pr.Squared(), lambda r: r**2 / 2, "quadratic", native=True),
    "absolute": Term(pr.Absolute(), cp.abs, "linear"),
    "huber": Term(pr.Huber(0.8), lambda r: cp.huber(r, 0.8) / 2, "quadratic"),
    "quantile": Term(pr.Quantile(0.3), lambda r: pinball(r, 0.3), "linear"),
}
PENALTIES = {
    "l1": Term(pr.L1(), l1, "linear", sparse=True, native=True),
    "weighted": Term(pr.WeightedL1(W), lambda b, _: W @ cp.abs(b), "linear", True, True),
    "l2": Term(pr.L2(), l2, "quadratic", native=True),
    "net": Term(
        pr.ElasticNet(0.7), lambda b, _: 0.7 * l1(b) + 0.15 * l2(b), "quadratic", True, True
    ),
    "lq1.5": Term(pr.Lq(1.5), lambda b, _: cp.sum(cp.abs(b) ** 1.5), "power"),
    "lq3": Term(pr.Lq(3), lambda b, _: cp.sum(cp.abs(b) ** 3), "power"),
}
GROUPS, OVERLAPPING = [[0, 1], [2, 3], [4], [5, 6, 7]], [[0, 1, 4], [2, 3, 5], [4, 5], [5, 6, 7]]
D = _rng.normal(size=(5, 8))


def norms(b, groups):
    return sum(np.sqrt(len(group)) * cp.norm(b[group]) for group in groups)


def expectile(r):
    return 0.8 * cp.pos(r) ** 2 + 0.2 * cp.neg(r) ** 2


#: These are crossed with fewer losses and solvers than the tables above.
CUSTOM_LOSS = Term(pr.CustomLoss(lambda y, eta: expectile(y - eta)), expectile, "quadratic")
STRUCTURED = {
    "groups": Term(pr.GroupL1(GROUPS), lambda b, _: norms(b, GROUPS), "power", True),
    "raw groups": Term(pr.GroupL1(GROUPS).raw(), lambda _, b: norms(b, GROUPS), "power", True),
    "sparse groups": Term(
        pr.GroupL1(GROUPS) + pr.L1(), lambda b, _: norms(b, GROUPS) + l1(b), "power", True
    ),
    "overlapping": Term(pr.GroupL1(OVERLAPPING), lambda b, _: norms(b, OVERLAPPING), "power", True),
    "fused": Term(pr.Fused(), lambda _, b: l1(cp.diff(b)), "linear"),
    "trend": Term(pr.TrendFilter(1), lambda _, b: l1(cp.diff(b, 2)), "linear"),
    "generalized": Term(pr.GeneralizedL1(D), lambda _, b: l1(D @ b), "linear"),
    "largest": Term(pr.CustomPenalty(cp.norm_inf), lambda _, b: cp.max(cp.abs(b)), "linear"),
}


@dataclass(frozen=True)
class Case:
    """A model and the row arguments that it is fitted with."""

    loss: Term
    penalty: Term
    fixed: Term | None = None
    #: Pairs (penalty, number) that stand for ``penalty <= number``.
    caps: tuple = ()
    #: The limits (lower, upper) of every coefficient. They are the last constraint.
    bounds: tuple | None = None
    weights: bool = False
    offset: bool = False
    intercept: bool = True
    standardize: bool = True

    def fit(self, solver, **form):
        """penreg's answer."""
        constraints = [penalty.term <= number for penalty, number in self.caps]
        constraints += [pr.Bounds(*self.bounds)] if self.bounds else []
        model = pr.Model(
            self.loss.term,
            self.penalty.term,
            fixed=self.fixed.term if self.fixed else None,
            constraints=constraints,
            intercept=self.intercept,
            standardize=self.standardize,
            solver=solver,
        )
        weights, offset = WEIGHTS if self.weights else None, OFFSET if self.offset else None
        return model.fit(X, Y, weights=weights, offset=offset, **form)


@dataclass(frozen=True)
class Point:
    """Coefficients, and what the formulas give there."""

    scaled_coef: np.ndarray
    loss: float
    fixed: float
    penalty: float
    caps: list

    def objective(self, lam=0):
        return self.loss + self.fixed + lam * self.penalty


class Formulas:
    """A case's expressions in the coefficients as reported."""

    def __init__(self, case):
        share = WEIGHTS / WEIGHTS.sum() if case.weights else np.full(len(Y), 1 / len(Y))
        centre = share @ X if case.intercept else 0
        scale = np.sqrt(share @ (X - centre) ** 2) if case.standardize else np.ones(X.shape[1])

        self.coef, self.intercept = cp.Variable(X.shape[1]), cp.Variable()
        self.scaled = cp.multiply(scale, self.coef)
        both = self.scaled, self.coef
        eta = X @ self.coef + self.intercept + (OFFSET if case.offset else 0)
        self.loss = share @ case.loss.formula(Y - eta)
        self.penalty = case.penalty.formula(*both)
        self.fixed = case.fixed.formula(*both) if case.fixed else cp.Constant(0)
        self.capped = [penalty.formula(*both) for penalty, _ in case.caps]
        self.caps = [value <= cap for value, (_, cap) in zip(self.capped, case.caps, strict=True)]
        self.pinned = [] if case.intercept else [self.intercept == 0]
        self.box = [self.coef >= case.bounds[0], self.coef <= case.bounds[1]] if case.bounds else []

    def minimize(self, objective, constraints=()):
        constraints = [*constraints, *self.caps, *self.box, *self.pinned]
        problem = cp.Problem(cp.Minimize(objective), constraints)
        problem.solve(cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-9)
        assert problem.status == cp.OPTIMAL
        return self.point()

    def point(self):
        values = (float(part.value) for part in (self.loss, self.fixed, self.penalty))
        return Point(self.scaled.value, *values, [float(part.value) for part in self.capped])


def evaluate(case, fit):
    """The formulas at penreg's coefficients."""
    formulas = Formulas(case)
    formulas.coef.value, formulas.intercept.value = fit.coef, fit.intercept
    return formulas.point()


@cache
def optimum(case, lam):
    """The minimizer of the penalized form, which also solves the constrained one at its budget."""
    f = Formulas(case)
    return f.minimize(f.loss + f.fixed + lam * f.penalty)


@cache
def constrained_optimum(case, budget):
    f = Formulas(case)
    return f.minimize(f.loss + f.fixed, [f.penalty <= budget])


@cache
def null_loss(case):
    """The loss with no columns, which is the unit of ``gap``."""
    f = Formulas(replace(case, bounds=None))
    return f.minimize(f.loss, [f.coef == 0]).loss
