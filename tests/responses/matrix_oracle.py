"""Models of several responses, written out in CVXPY with none of penreg's terms."""

import cvxpy as cp
import numpy as np

import penreg as pr

#: Each loss, with its total over the responses in each row.
LOSSES = {
    "squared": (pr.Squared(), lambda Y, E: cp.sum(cp.square(Y - E), axis=1) / 2),
    "absolute": (pr.Absolute(), lambda Y, E: cp.sum(cp.abs(Y - E), axis=1)),
    "huber": (pr.Huber(0.8), lambda Y, E: cp.sum(cp.huber(Y - E, 0.8), axis=1) / 2),
    "logistic": (pr.Logistic(), lambda Y, E: cp.sum(cp.logistic(E) - cp.multiply(Y, E), axis=1)),
    "poisson": (pr.Poisson(), lambda Y, E: cp.sum(cp.exp(E) - cp.multiply(Y, E), axis=1)),
    "multinomial": (
        pr.Multinomial(),
        lambda Y, E: cp.log_sum_exp(E, axis=1) - cp.sum(cp.multiply(Y, E), axis=1),
    ),
    "custom": (
        pr.CustomLoss(lambda y, eta: cp.pos(cp.abs(y - eta) - 0.3)),
        lambda Y, E: cp.sum(cp.pos(cp.abs(Y - E) - 0.3), axis=1),
    ),
}


def quantiles(Y, E):
    return cp.pos(Y - E) @ np.array([0.9, 0.2, 0.5]) + cp.pos(E - Y) @ np.array([0.1, 0.8, 0.5])


def rows(B):
    return cp.sum(cp.norm(B, 2, axis=1))


def entries(B):
    return cp.sum(cp.abs(B))


def largest(B):
    return cp.sum(cp.max(cp.abs(B), axis=1))


#: Each penalty, as a function of the standardized coefficients and those in the data's units.
PENALTIES = {
    "lasso": (pr.L1(), lambda B, raw: entries(B)),
    "ridge": (pr.L2(), lambda B, raw: cp.sum_squares(B)),
    "rows": (pr.MultiTaskL1(), lambda B, raw: rows(B)),
    "raw rows": (pr.MultiTaskL1().raw(), lambda B, raw: rows(raw)),
    "some rows": (pr.MultiTaskL1().without([0]), lambda B, raw: rows(B[1:])),
    "net rows": (pr.MultiTaskL1() + pr.L2(), lambda B, raw: rows(B) + cp.sum_squares(B)),
    "sparse rows": (
        (pr.MultiTaskL1() + 0.5 * pr.L1()).without([0]),
        lambda B, raw: rows(B[1:]) + entries(B[1:]) / 2,
    ),
    "nuclear": (pr.Nuclear(), lambda B, raw: cp.normNuc(B)),
    "groups": (
        pr.GroupL1([[0, 1], [2, 3, 4]]),
        lambda B, raw: np.sqrt(2) * rows(B[:2].T) + np.sqrt(3) * rows(B[2:5].T),
    ),
    "fused": (
        pr.Fused() + pr.L1(),
        lambda B, raw: entries(raw[1:] - raw[:-1]) + entries(B),
    ),
    "custom": (pr.CustomPenalty(largest), lambda B, raw: largest(raw)),
}


def draw(seed, kind, n=60, p=6, count=3):
    """Return X, y as a user gives it, and y as a matrix."""
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))) * (rng.random((n, p)) < 0.45)
    eta = X[:, :3] @ rng.normal(size=(3, count)) + rng.normal(size=count) / 2
    X = X * rng.uniform(0.5, 3, p) + 4 * (np.arange(p) == 1)
    if kind == "multinomial":
        labels = np.argmax(eta + rng.gumbel(size=eta.shape), axis=1)
        labels[:count] = np.arange(count)
        return X, labels, np.eye(count)[labels]
    Y = eta + rng.normal(size=eta.shape)
    Y = {"logistic": 1.0 * (Y > 0), "poisson": 1.0 * rng.poisson(np.exp(eta / 2))}.get(kind, Y)
    return X, Y, Y


class Oracle:
    """The mean loss and the penalty, in the coefficients of the data's units."""

    def __init__(self, loss, penalty, X, Y, weights=None, offset=0.0, intercept=True):
        w = np.ones(len(X)) if weights is None else weights
        w = w / w.sum()
        scale = np.sqrt(w @ (X - intercept * w @ X) ** 2)
        self.coef, self.intercept = cp.Variable((X.shape[1], Y.shape[1])), cp.Variable(Y.shape[1])
        eta = X @ self.coef + intercept * cp.outer(np.ones(len(X)), self.intercept) + offset
        self.eta, self.loss = (
            eta,
            w @ (quantiles if loss == "quantiles" else LOSSES[loss][1])(Y, eta),
        )
        self.penalty = PENALTIES[penalty][1](np.diag(scale) @ self.coef, self.coef)

    def minimum(self, lam, constraints=()):
        problem = cp.Problem(cp.Minimize(self.loss + lam * self.penalty), constraints)
        return problem.solve("CLARABEL", max_step_fraction=0.9)  # Longer ones stall on exp cones.

    def at(self, fit):
        """Return the loss and the penalty of a fit."""
        self.coef.value, self.intercept.value = fit.coef, fit.intercept
        return float(self.loss.value), float(self.penalty.value)
