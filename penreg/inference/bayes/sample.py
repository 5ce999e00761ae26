"""`bayesian_lasso`: check the arguments, sample, and return to the data's units."""

from typing import Any, Literal

import numpy as np

from penreg.arrays import Floats
from penreg.data.checks import as_count, as_flag, as_grid, as_number, as_share
from penreg.data.dataset import read_dataset
from penreg.data.design import Design
from penreg.data.memory import require_memory
from penreg.data.response import centre
from penreg.errors import ConvergenceError, InputError
from penreg.inference.bayes.chains import run_chains, start_chain
from penreg.inference.bayes.empirical import maximize_evidence
from penreg.inference.bayes.posterior import Posterior, Setting
from penreg.inference.bayes.prior import GammaPrior, Prior
from penreg.inference.bayes.systems import Narrow, Wide
from penreg.runtime.parallel import choose_jobs
from penreg.runtime.threads import own_threads

_SMALLEST_Q = 0.01  # Below it, the prior's scales span more digits than a float has.
_SMALLEST_LAM, _LARGEST_LAM = 1e-100, 1e100  # λ² and its inverse are far from overflow.
# Each chain costs a Python call for every piece of the run, and the quickest sweep about 1 µs.
_MOST_CHAINS, _MOST_SWEEPS = 1000, 100_000_000
_LARGEST_SYSTEM = 5000  # Every sweep factorizes it, which at this size takes about a second.
_TYPICAL_MODEL_SIZE = 10  # What the default prior on λ² allows for, under select=True.
_VAGUENESS = 10  # That prior's mean, over the λ² at which signal and noise are equal.


def bayesian_lasso(
    X: Any,
    y: Any,
    shrinkage: float | Literal["empirical"] | GammaPrior | None = None,
    *,
    select: bool | float = False,
    q: float = 1,
    draws: int = 1000,
    burn: int = 500,
    init: Any = None,
    chains: int = 4,
    seed: int | None = 0,
    standardize: bool = True,
    weights: Any = None,
    offset: Any = None,
    n_jobs: int | None = None,
) -> Posterior:
    r"""Sample the posterior of Park and Casella's (2008) Bayesian lasso, or of its relatives.

    The response is normal, with mean offset + intercept + X b and variance σ² / weights. Each
    coefficient has the prior

    .. math:: p(b_j | \sigma) \propto \exp(-|\lambda b_j / \sigma|^q / q)

    The intercept has a flat prior, and p(σ²) ∝ 1 / σ². The result is a `Posterior`.

    Parameters
    ----------
    X, y, offset
        As for `Model.fit`.
    shrinkage
        The prior's λ, which is not on the scale of `lam`: a number, "empirical" for the value of
        greatest marginal likelihood, or a `GammaPrior` on λ². The default is an exponential
        prior on λ², with a mean of ten times the sum of the variances of the columns as the
        prior sees them (with `select`, of as many average columns as the prior expects, or of
        ten at most for True).
    select
        Whether to sample which columns are in the model too. A number is each column's prior
        probability of being in. With True, every size of model is equally likely beforehand.
        A model has at most n - 1 columns.
    q
        1 for the lasso, 2 for ridge, and any other value from 0.01 to 2 for the bridge.
    draws, burn, chains
        The sweeps that each chain keeps, those that it discards first, and the number of chains.
        The limits are 1,000 chains and 10⁸ sweeps in all.
    init
        A fit, or coefficients in the data's units, for the chains to start near. By default
        they start apart, which makes R-hat a stricter check.
    standardize
        Whether the prior is on the coefficients of columns with variance 1.
    weights
        Relative precisions, rescaled to a mean of 1. A row of weight 0 is left out.
    seed, n_jobs
        The result depends on the seed, and never on the number of workers.

    Examples
    --------
    >>> import penreg as pr
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> posterior = pr.bayesian_lasso(X[["age", "bmi"]], y, draws=200)
    >>> posterior.coef.shape  # chains, draws, features
    (4, 200, 2)
    >>> print(round(posterior.median[1]))
    10
    """
    q, draws, chains = _as_exponent(q), as_count(draws, "draws"), as_count(chains, "chains")
    burn, shrinkage = as_count(burn, "burn", minimum=0), _as_shrinkage(shrinkage)
    _require_few_enough(chains, burn + draws)
    seeds = np.random.SeedSequence(None if seed is None else as_count(seed, "seed", minimum=0))
    choose_jobs(n_jobs, 0, threads=True)  # Refuses a bad n_jobs before any work.
    select = bool(select) if isinstance(select, bool | np.bool_) else as_share(select, "select")
    standardize = as_flag(standardize, "standardize")

    data, _ = read_dataset(
        X, y, weights=weights, offset=offset, drop_first=True, caller="bayesian_lasso"
    )
    design = Design(data, intercept=True, standardize=standardize)
    n, p = design.shape
    varying = np.flatnonzero(design.norms)
    _require_feasible(n, len(varying), 8 * chains * draws * (p + 3))
    roots = np.sqrt(n * design.weights)
    y_mean, length, unit_y = _normalize(data.y_less_offset[design.rows], design.weights, roots)
    shrinkage, prior, lam = _choose_prior(shrinkage, q, select, design)
    ratios = None
    if init is not None:  # b / σ, taking y's own standard deviation for σ.
        ratios = (_as_start(init, p) * design.scale)[varying] * np.sqrt(n) / length

    spare, *generators = map(np.random.default_rng, seeds.spawn(chains + 1))
    coef, settled = np.zeros((chains, draws, p)), True
    try:
        with own_threads(most=1):  # Sums then round alike for any n_jobs.
            kind = Wide if len(varying) > n and not select else Narrow
            system = kind(design.take(varying), roots, unit_y)
            if shrinkage == "empirical":
                pilot = start_chain(len(varying), prior, lam, ratios, spare)
                lam, settled = maximize_evidence(system, prior, pilot)
            starts = [start_chain(len(varying), prior, lam, ratios, rng) for rng in generators]
            sigma, lams = run_chains(system, prior, starts, burn, varying, coef, n_jobs)
    except np.linalg.LinAlgError:
        raise ConvergenceError(
            "The posterior is too narrow to sample: the columns fit y almost exactly, or the "
            "shrinkage is almost 0. Check that no column is a copy of y, or give a larger number "
            "as shrinkage."
        ) from None

    coef *= length / design.scale
    sigma *= length
    # Given b and σ, the intercept is N(mean of y - X b, σ² / n).
    intercept = y_mean - coef @ design.mean + sigma / np.sqrt(n) * spare.normal(size=sigma.shape)
    setting = Setting(
        schema=data.schema,
        rows=n,
        has_offset=data.offset is not None,
        spreads=design.norms * design.scale,
        shrinkage=shrinkage,
        q=q,
        select=select,
        standardize=standardize,
        burn=burn,
        settled=settled,
        noise_seed=int(spare.integers(2**63)),
    )
    return Posterior(coef, intercept, sigma**2, lams, setting)


def _choose_prior(
    shrinkage: Any, q: float, select: bool | float, design: Design
) -> tuple[Any, Prior, float]:
    """Return the shrinkage with its default filled in, the prior, and a first value of λ."""
    n, columns = design.shape[0], int(np.count_nonzero(design.norms))
    # At this λ², the prior expects about as much signal as noise.
    balanced = float(np.sum(design.norms**2)) or 1.0
    expected = _TYPICAL_MODEL_SIZE if select is True else max(select * columns, 1)
    if select and columns > expected:
        balanced *= expected / columns
    if shrinkage is None:
        shrinkage = GammaPrior(1, 1 / (_VAGUENESS * balanced))
    odds = 0.0 if select is True else select / (1 - select)
    most = min(columns, n - 1) if select else 0
    if isinstance(shrinkage, GammaPrior):
        shape, rate = shrinkage.shape, shrinkage.rate
        lam = ((1 + shape) / (1 / balanced + rate)) ** 0.5  # Between the prior's and the balanced.
    else:
        shape, rate = 0.0, 0.0
        lam = balanced**0.5 if shrinkage == "empirical" else shrinkage
    return shrinkage, Prior(q, shape, rate, most, odds), lam


def _normalize(y: Floats, weights: Floats, roots: Floats) -> tuple[float, float, Floats]:
    """Return the weighted mean of y, and the length and direction of its weighted deviations."""
    mean, deviations = centre(y, weights)
    deviations *= roots
    length = float(np.hypot.reduce(deviations))
    if length == 0:
        raise InputError(
            "y is constant, so the posterior of sigma² piles up at 0 and is improper. Give at "
            "least two rows that differ in y."
        )
    return mean, length, deviations / length


def _as_exponent(q: Any) -> float:
    q = as_number(q, "q", positive=True)
    if q > 2:
        raise InputError(f"q must be at most 2, not {q:g}: the prior must be a mixture of normals.")
    if q < _SMALLEST_Q:
        raise InputError(
            f"q must be at least {_SMALLEST_Q}, not {q:g}: below that, the prior's scales span "
            "more digits than a float has. For exact zeros, use select=True."
        )
    return q


def _as_shrinkage(shrinkage: Any) -> Any:
    if isinstance(shrinkage, str) and shrinkage != "empirical":
        raise InputError(
            f"shrinkage must be a number, 'empirical' or a GammaPrior, not {shrinkage!r}."
        )
    if shrinkage is None or isinstance(shrinkage, str | GammaPrior):
        return shrinkage
    lam = as_number(shrinkage, "shrinkage")
    if lam == 0:
        raise InputError("shrinkage=0 makes the prior flat and improper. Give a positive number.")
    if not _SMALLEST_LAM < lam < _LARGEST_LAM:
        raise InputError(f"shrinkage must lie between 1e-100 and 1e100, not {lam:g}.")
    return lam


def _as_start(init: Any, features: int) -> Floats:
    """Return the sizes of the starting coefficients, which are all that the scales depend on."""
    try:
        sizes = np.abs(np.asarray(getattr(init, "coef", init), dtype=float))
    except (TypeError, ValueError):
        raise InputError("init must be a fit, or one number for each feature.") from None
    if sizes.shape != (features,):
        raise InputError(
            f"init must have one coefficient for each of the {features} features, but has shape "
            f"{sizes.shape}. Here a categorical column's first level is not a feature."
        )
    return as_grid(sizes, "init")


def _require_few_enough(chains: int, sweeps_each: int) -> None:
    if chains > _MOST_CHAINS:
        raise InputError(
            f"chains is {chains:,}, and the limit is {_MOST_CHAINS:,}. Four are enough to check "
            "mixing; for more precision, raise draws."
        )
    if (sweeps := chains * sweeps_each) > _MOST_SWEEPS:
        raise InputError(
            f"chains * (burn + draws) is {sweeps:,} sweeps, and the limit is {_MOST_SWEEPS:,}. A "
            "few thousand for each chain are usually enough; the summary says if they were not."
        )


def _require_feasible(rows: int, columns: int, kept_bytes: float) -> None:
    require_memory(kept_bytes, "Keeping the draws", "Ask for fewer draws or chains.")
    if min(rows, columns) > _LARGEST_SYSTEM:
        raise InputError(
            f"With {rows} rows and {columns} columns, every sweep would take seconds. One of the "
            f"two must be at most {_LARGEST_SYSTEM}. Use fewer columns, or pr.debiased."
        )
