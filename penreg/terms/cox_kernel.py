"""Cox's partial likelihood in two passes over the rows in order of time."""

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.jit import kernel


@kernel
def partial_likelihood(
    etas: Floats,
    order: Indices,
    starts: Indices,
    deaths: Indices,
    weights: Floats,
    efron: bool,
    losses: bool,
    work: Floats,
    out: Floats,
) -> None:
    """Fill `out` with each row's loss if `losses`, and else with its expected number of events.

    ``order[starts[t]:starts[t + 1]]`` are the rows last at risk at event time t, and the first
    ``deaths[t]`` of them are its events. Sums are kept relative to the largest eta at risk, so
    nothing overflows or underflows. `work` has four rows as long as `order`.
    """
    risks, tops, hazards, reliefs = work[0], work[1], work[2], work[3]
    for point in range(len(etas)):
        eta, result, top, at_risk = etas[point], out[point], -np.inf, 0.0
        for t in range(len(deaths) - 1, -1, -1):
            first, count, before = starts[t], deaths[t], top
            for place in range(first, starts[t + 1]):
                top = max(top, eta[order[place]])
            if top > before:
                at_risk *= np.exp(before - top)
            dying, died = 0.0, 0.0
            for place in range(first, starts[t + 1]):
                i = order[place]
                risks[place] = np.exp(eta[i] - top)
                if place < first + count:
                    dying, died = dying + weights[i] * risks[place], died + weights[i]
                else:
                    at_risk += weights[i] * risks[place]
            tops[t], hazards[t], reliefs[t] = top, 0.0, 0.0
            for k in range(count):
                gone = k / count if efron else 0.0
                total, i = at_risk + (1 - gone) * dying, order[first + k]
                if losses:
                    result[i] = died / count / weights[i] * (np.log(total) + top) - eta[i]
                hazards[t] += died / count / total
                reliefs[t] += gone * died / count / total
            at_risk += dying
        hazard = 0.0
        for t in range(0 if losses else len(deaths)):
            if t > 0 and tops[t] < tops[t - 1]:
                hazard *= np.exp(tops[t] - tops[t - 1])
            hazard += hazards[t]
            for place in range(starts[t], starts[t + 1]):
                relief = reliefs[t] if place < starts[t] + deaths[t] else 0.0
                result[order[place]] = risks[place] * (hazard - relief)
