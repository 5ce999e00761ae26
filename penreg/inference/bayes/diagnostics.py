"""Whether chains have mixed, by ArviZ's rank-normalized R-hat and bulk effective sample size."""

from collections.abc import Sequence

import numpy as np

from penreg.arrays import Floats

# The limits that Vehtari and others (2021) advise.
_LARGEST_R_HAT, _FEWEST_EFFECTIVE = 1.01, 400
_FEWEST_DRAWS = 8  # A lone chain is cut in two, and ArviZ needs four draws in each.


def diagnose(draws: Floats) -> tuple[float, float]:
    """Return R-hat and the effective size of chains x draws; NaN if they are few or constant."""
    from arviz_stats.base import array_stats

    chains, length = draws.shape
    if length < _FEWEST_DRAWS or np.ptp(draws) == 0:
        return np.nan, np.nan
    draws = (draws - np.median(draws)) / np.ptp(draws)  # ArviZ takes a tiny range for a constant.
    compared = draws if chains > 1 else draws[0, length % 2 :].reshape(2, -1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(array_stats.rhat(compared)), float(array_stats.ess(draws))


def verdict(names: Sequence[str], r_hat: Floats, effective: Floats) -> str:
    """Say in plain words whether the draws can be trusted."""
    if np.isnan(r_hat).all():
        return "There are too few draws to tell whether the chains have mixed. Raise draws."
    faults = []
    if np.nanmax(r_hat) > _LARGEST_R_HAT:
        at = int(np.nanargmax(r_hat))
        faults.append(f"R-hat is {r_hat[at]:.3f} for {names[at]!r} (limit {_LARGEST_R_HAT})")
    if np.nanmin(effective) < _FEWEST_EFFECTIVE:
        at = int(np.nanargmin(effective))
        faults.append(
            f"{names[at]!r} has {effective[at]:.0f} effective draws ({_FEWEST_EFFECTIVE} needed)"
        )
    if faults:
        return f"The chains have not mixed: {' and '.join(faults)}. Raise draws and burn."
    return (
        f"The chains agree: R-hat is at most {np.nanmax(r_hat):.3f}, with at least "
        f"{np.nanmin(effective):.0f} effective draws."
    )
