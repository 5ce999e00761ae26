"""Cox's partial likelihood in two passes over the rows in order of time."""

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.runtime.jit import kernel


@kernel
def partial_likelihood(
    etas: Floats,
    tilts: Floats,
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

    With rows v of `tilts`, and one eta, each event counts as the mean of v over its risk set.

    ``order[starts[t]:starts[t + 1]]`` are the rows last at risk at event time t, and the first
    ``deaths[t]`` of them are its events. Sums are kept relative to the largest eta at risk, so
    nothing overflows or underflows. `work` has five rows as long as `order`.
    """
    risks, tops, carries, hazards, reliefs = work[0], work[1], work[2], work[3], work[4]
    for point in range(len(out)):
        eta, result, top = etas[min(point, len(etas) - 1)], out[point], -np.inf
        for t in range(len(deaths) - 1 if point < len(etas) else -1, -1, -1):
            before = top
            for place in range(starts[t], starts[t + 1]):
                top = max(top, eta[order[place]])
            tops[t], carries[t] = top, np.exp(before - top) if top > before else 1.0
            for place in range(starts[t], starts[t + 1]):
                risks[place] = np.exp(eta[order[place]] - top)
        at_risk, tilted = 0.0, 0.0
        for t in range(len(deaths) - 1, -1, -1):
            first, count = starts[t], deaths[t]
            at_risk, tilted = at_risk * carries[t], tilted * carries[t]
            dying, tilted_dying, died = 0.0, 0.0, 0.0
            for place in range(first, starts[t + 1]):
                i = order[place]
                risk = weights[i] * risks[place]
                tilt = risk * tilts[point, i] if len(tilts) else 0.0
                if place < first + count:
                    dying, tilted_dying, died = dying + risk, tilted_dying + tilt, died + weights[i]
                else:
                    at_risk, tilted = at_risk + risk, tilted + tilt
            hazards[t], reliefs[t] = 0.0, 0.0
            for k in range(count):
                gone = k / count if efron else 0.0
                total, i = at_risk + (1 - gone) * dying, order[first + k]
                if losses:
                    result[i] = died / count / weights[i] * (np.log(total) + tops[t]) - eta[i]
                rate = died / (count * total)
                if len(tilts):
                    rate *= (tilted + (1 - gone) * tilted_dying) / total
                hazards[t] += rate
                reliefs[t] += gone * rate
            at_risk, tilted = at_risk + dying, tilted + tilted_dying
        hazard = 0.0
        for t in range(0 if losses else len(deaths)):
            hazard += hazards[t]
            for place in range(starts[t], starts[t + 1]):
                relief = reliefs[t] if place < starts[t] + deaths[t] else 0.0
                result[order[place]] = risks[place] * (hazard - relief)
            hazard *= carries[t]
