"""Run seeded chains side by side, in pieces short enough to interrupt."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator

from penreg.arrays import Floats, Indices
from penreg.inference.bayes.kernels import State, draw_prior_scale
from penreg.inference.bayes.prior import Prior
from penreg.inference.bayes.systems import System
from penreg.runtime.parallel import choose_jobs, run_tasks

_SECONDS_A_PIECE = 0.25
_ENTRIES_A_PIECE = 500_000  # Of one chain's draws: 4 MB.
_SECONDS_A_STABLE_DRAW = 4e-7  # For each column, times 1 / q. Lasso and ridge need no such draw.
# The limits of the first scales t, which keep the first system well conditioned.
_DRAWN_SCALES, _GIVEN_SCALES = (1e-4, 1e4), (1e-2, 1e8)
_MOST_COLUMNS_AT_START = 20  # A sweep's cost rises with the cube of the model's size.
_FIRST_STEP = 0.5  # Of proposals for log λ. The burn-in tunes it.


@dataclass(frozen=True)
class Chain:
    """A position, and the random numbers that only this chain uses."""

    state: State
    rng: Generator


def start_chain(
    columns: int, prior: Prior, lam: float, ratios: Floats | None, rng: Generator
) -> Chain:
    """Start near given values of b / σ, or else from the prior, so that chains begin apart."""
    if prior.shape > 0:
        lam *= np.exp(rng.uniform(-1, 1))
    if ratios is None:
        drawn = [draw_prior_scale(prior.q, rng) for _ in range(columns)]
        scales = np.clip(drawn, *_DRAWN_SCALES)
        order = rng.permutation(columns)
        size = int(rng.integers(min(prior.most, _MOST_COLUMNS_AT_START) + 1))
    else:
        scales = np.clip((lam * ratios) ** 2, *_GIVEN_SCALES)
        order = np.argsort(-np.abs(ratios), kind="stable")
        size = min(int(np.count_nonzero(ratios)), prior.most)
    if not prior.most:  # Every column stays in.
        order, size = np.arange(columns), columns
    state = State(scales, order, np.array([size]), np.array([lam]), np.array([_FIRST_STEP]))
    return Chain(state, rng)


def advance(
    system: System, prior: Prior, sweeps: int, tuning: bool, chain: Chain
) -> tuple[Chain, Floats]:
    """Return the chain some sweeps later, and a row of b, σ and λ for each sweep."""
    state = State._make(map(np.array, chain.state))  # A worker process may get read-only arrays.
    draws = np.zeros((sweeps, system.columns + 2))
    system.sweep(tuning, prior, state, chain.rng, draws)
    return Chain(state, chain.rng), draws


def run_chains(
    system: System,
    prior: Prior,
    chains: list[Chain],
    burn: int,
    places: Indices,
    coef: Floats,
    n_jobs: int | None,
) -> Floats:
    """Write the draws of b into the columns `places` of `coef`, and return those of σ and λ."""
    draws = coef.shape[1]
    scalars = np.empty((2, len(chains), draws))
    seconds = system.seconds(prior, chains[0].state)
    if prior.q not in (1, 2):
        seconds += _SECONDS_A_STABLE_DRAW * system.columns / prior.q
    jobs = choose_jobs(n_jobs, seconds * (burn + draws) * len(chains), threads=True)
    length = max(1, int(min(_SECONDS_A_PIECE / seconds, _ENTRIES_A_PIECE / (system.columns + 2))))

    def run_piece(piece: range) -> None:
        burning = piece.start < 0  # The sweeps of the burn-in have negative numbers.
        task = partial(advance, system, prior, len(piece), burning)
        results = run_tasks(task, chains, n_jobs=jobs if len(chains) > 1 else 1, threads=True)
        for i, (chain, values) in enumerate(results):
            chains[i] = chain
            if not burning:
                coef[i, piece.start : piece.stop][:, places] = values[:, :-2]
                scalars[:, i, piece.start : piece.stop] = values[:, -2:].T

    stages = range(-burn, 0), range(draws)
    pieces = [stage[at : at + length] for stage in stages for at in range(0, len(stage), length)]
    run_tasks(run_piece, pieces, n_jobs=1, threads=True, label="Sampling")
    return scalars
