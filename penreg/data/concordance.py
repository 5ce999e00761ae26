"""Count concordant pairs."""

from penreg.arrays import Floats, Indices
from penreg.runtime.jit import kernel


@kernel
def concordant_weight(
    time: Floats, event: Floats, ranks: Indices, weights: Floats, tree: Floats
) -> tuple[float, float]:
    """Return the weight of the concordant pairs, and of all comparable ones, in O(n log n).

    The rows come by falling time, the censored first among ties. `tree` is a Fenwick tree of the
    weight, by rank, of the rows that outlast the one in hand.
    """
    concordant, comparable, outlasting, stored = 0.0, 0.0, 0.0, 0
    for i in range(len(time)):
        while stored < i and (time[stored] > time[i] or event[stored] == 0):
            node, outlasting = ranks[stored] + 1, outlasting + weights[stored]
            while node < len(tree):
                tree[node] += weights[stored]
                node += node & -node
            stored += 1
        comparable += event[i] * weights[i] * outlasting
        for node in (ranks[i], ranks[i] + 1):  # Those below, and those below or level.
            while node > 0:
                concordant += 0.5 * event[i] * weights[i] * tree[node]
                node -= node & -node
    return concordant, comparable
