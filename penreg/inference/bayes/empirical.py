"""Empirical Bayes: the λ of greatest marginal likelihood, by Monte Carlo EM.

Park and Casella take τ² = t / λ² as the missing data. With many columns the τ² all but fix λ, so
each step is tiny. Taking t instead has the same fixed point, and gets there in a few steps.
"""

import numpy as np
from scipy.optimize import minimize_scalar

from penreg.arrays import Floats
from penreg.inference.bayes.chains import Chain, advance
from penreg.inference.bayes.prior import Prior
from penreg.inference.bayes.systems import System
from penreg.runtime.parallel import run_tasks

_RANGE = np.array([1e-5, 1e3])  # As multiples of the starting value.
_LONGEST_STEP = 1.5  # In log λ.
_MOST_STEPS, _AVERAGED_STEPS = 100, 12
_REVERSALS = 3  # After so many changes of direction, the steps are noise about the maximum.
# Each E step averages about this many scales, since more columns make each draw tell more.
_SCALES_A_STEP, _FEWEST_DRAWS, _MOST_DRAWS = 3000, 10, 300
_SWEEPS_A_DRAW = 2  # Successive sweeps are correlated, and cost less than a draw's spectrum.
_MARGIN = 1.0  # An estimate of log λ this near the end of the range has only run into it.
_ACCURACY = 1e-4  # Of log λ in an M step: far below the Monte Carlo error.
_ROUND_OFF = 1e-16  # In a share of y'y.


def maximize_evidence(system: System, prior: Prior, chain: Chain) -> tuple[float, bool]:
    """Return the estimate of λ, and whether the steps settled inside the range searched."""
    bounds = np.log(chain.state.lam[0] * _RANGE)
    draws = int(np.clip(_SCALES_A_STEP // max(system.columns, 1), _FEWEST_DRAWS, _MOST_DRAWS))
    log_lams = [float(np.log(chain.state.lam[0]))]

    def step(_: int) -> None:
        nonlocal chain
        spectra = []
        for _ in range(draws):
            chain = advance(system, prior, _SWEEPS_A_DRAW, False, chain)[0]
            M, target = system.equations(chain.state)
            values, vectors = np.linalg.eigh(M)
            spectra.append((values.clip(0), (target @ vectors) ** 2))
        near = np.clip([log_lams[-1] - _LONGEST_STEP, log_lams[-1] + _LONGEST_STEP], *bounds)
        log_lams.append(_maximize(system, spectra, near))
        chain.state.lam[0] = np.exp(log_lams[-1])

    def reversals() -> int:
        moves = np.diff(log_lams)
        return int(np.sum(moves[1:] * moves[:-1] <= 0))

    def approach(number: int) -> None:
        if reversals() < _REVERSALS:
            step(number)

    run_tasks(approach, range(_MOST_STEPS), n_jobs=1, threads=True, label="Seeking shrinkage")
    settled = reversals() >= _REVERSALS
    run_tasks(step, range(_AVERAGED_STEPS), n_jobs=1, threads=True, label="Refining shrinkage")
    estimate = np.mean(log_lams[-_AVERAGED_STEPS:])
    inside = np.abs(estimate - bounds).min() > _MARGIN
    return float(np.exp(estimate)), bool(settled and inside)


def _maximize(system: System, spectra: list[tuple[Floats, Floats]], near: Floats) -> float:
    """Return the log λ that maximizes the mean of log p(y | t, λ), from each M's spectrum."""
    values, squares = map(np.concatenate, zip(*spectra, strict=True))
    owners = np.repeat(np.arange(len(spectra)), [len(own) for own, _ in spectra])

    def deviance(log_lam: float) -> float:
        """Return Σ log det(I + M / λ²) + (n - 1) log Q over the draws, as `kernels` defines it."""
        shrink = np.exp(-2 * log_lam)
        sums = np.bincount(owners, squares / (1 + shrink * values), len(spectra))
        unexplained = sums if system.wide else np.maximum(1 - shrink * sums, _ROUND_OFF)
        return np.log1p(shrink * values).sum() + (system.rows - 1) * np.log(unexplained).sum()

    return float(minimize_scalar(deviance, bounds=near, options={"xatol": _ACCURACY}).x)
