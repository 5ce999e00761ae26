"""The constrained form against the penalized form, at the budgets that the latter reaches."""

from dataclasses import replace

from benchmarks.gaps import least_squares_gap
from benchmarks.job import Contestant, Race, Target
from benchmarks.lasso import LASSO, at_one_lambda, penreg
from benchmarks.workloads import WORKLOADS

SETUP = f"""
import penreg as pr
budgets = np.array({LASSO}.path(X, y, lams=lams).budgets)
budget = {LASSO}.fit(X, y, lam=lam).budget
"""
CALLS = {
    "fit": ("budget=budget", "dict(coefs=result.coef, budgets=budget)"),
    "path": ("budgets=budgets", "dict(coefs=result.coefs, budgets=budgets)"),
    "cv": ("budgets=budgets, folds=folds", "dict(coefs=result.path.coefs, budgets=budgets)"),
}

JOBS = [
    Race(
        f"constrained/{task}-{name}",
        at_one_lambda(WORKLOADS[name]),
        Contestant("penreg", "penreg", f"{LASSO}.{task}(X, y, {arguments})", answer, SETUP),
        peers=[],
        gap=least_squares_gap,
        targets=[Target(1 / 1.3, "baseline")],
        baseline=replace(penreg(task), name="the penalized form"),
    )
    for name in ("course", "square")
    for task, (arguments, answer) in CALLS.items()
]
