"""The quadratic model of a loss of K responses or classes, as least squares in p K coefficients.

For the loss's Hessian H = R'R and its gradient g = -R'z, that model is ‖R Δ - z‖² / 2 plus a
constant. The layout of the coefficients is that of `data/stacked.py`.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from penreg.arrays import Floats
from penreg.data.block import Block
from penreg.data.condense import CrossProducts
from penreg.data.stacked import StackedBlock

# A smaller eigenvalue of H, scaled to a unit diagonal, is that of a shift which no class sees.
_FLAT = 1e-11


def stacked_products(
    features: Floats, count: int, hessian: Callable[[Block], Floats], gradient: Floats
) -> CrossProducts:
    """Condense some rows' model. `gradient` is in their stacked eta, and `hessian` in a block.

    H is formed in an orthonormal basis, so that nearly collinear features keep their digits.
    """
    Q, T = np.linalg.qr(features)
    columns = np.arange(count * len(T))
    block = StackedBlock(Q.T, columns // count, columns, np.ones(len(columns)), count)
    H, g = hessian(block), block.correlate(gradient)
    size = count * features.shape[1]
    if not (np.isfinite(H).all() and np.isfinite(g).all()):  # The step will be shortened.
        return CrossProducts(len(Q), np.zeros(size + 1), np.full((1, size + 2), np.nan))

    lengths = np.sqrt(np.where(H.diagonal() > 0, H.diagonal(), 1.0))
    values, vectors = np.linalg.eigh(H / np.outer(lengths, lengths))
    roots, vectors = np.sqrt(values[values > _FLAT]), vectors[:, values > _FLAT].T
    R = (roots[:, None] * vectors * lengths).reshape(len(roots), len(T), count)

    root = np.zeros((len(roots) + 1, size + 2))
    root[:-1, :size] = (T.T @ R).reshape(len(roots), size)
    root[:-1, size] = vectors @ (-g / lengths) / roots
    root[-1, -1] = 1.0  # The intercepts are among the coefficients, so this one stands apart.
    return CrossProducts(len(Q), np.zeros(size + 1), root)
