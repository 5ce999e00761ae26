"""The data as the sampler sees them, and its two ways to draw the coefficients."""

import numpy as np
from numpy.random import Generator
from scipy import sparse
from scipy.linalg import blas

from penreg.arrays import Floats
from penreg.data.block import Block
from penreg.inference.bayes import kernels
from penreg.inference.bayes.kernels import Products, State
from penreg.inference.bayes.prior import Prior

_LARGEST_SPARE_GRAM = 1000  # Columns whose products are worth storing although there are few rows.
_ENTRIES_IN_CACHE = 80_000  # 640 kB, about a core's own cache.
_FEWEST_IN_SLAB = 256  # Columns. A thinner matrix product runs below full speed.


class Narrow:
    """Draws through a system with one row for each column in the model.

    Both systems take the centred columns, the roots of row weights whose mean is 1, and y times
    those roots, centred and of length 1.
    """

    wide = False

    def __init__(self, block: Block, roots: Floats, y: Floats) -> None:
        self.rows, self.columns = len(y), len(block)
        if self.columns <= max(self.rows, _LARGEST_SPARE_GRAM):
            gram, stored = np.ascontiguousarray(block.gram(roots**2)), sparse.csr_array((1, 1))
        else:
            gram, stored = np.empty((0, 0)), sparse.csr_array(block.values * roots)
        self._data = Products(
            zy=block.correlate(roots * y),
            rows=self.rows,
            gram=gram,
            values=stored.data,
            indices=stored.indices.astype(np.intp),
            starts=stored.indptr.astype(np.intp),
            shift=block.shift * np.sqrt(self.rows),
        )

    def seconds(self, prior: Prior, state: State) -> float:
        """Guess how long a sweep takes, to form M, factorize it, and add or drop columns."""
        size = int(state.size[0]) + 10  # The model may grow.
        jumps = min(2 * self.columns, kernels.MOST_JUMPS) if prior.most else 0
        return 1e-8 * size**2 + 3e-11 * size**3 + jumps * size * (3e-8 + 3e-10 * size)

    def equations(self, state: State) -> tuple[Floats, Floats]:
        """Return M and the vector that it is solved against."""
        return kernels.narrow_system(self._data, state)[:2]

    def sweep(self, tuning: bool, prior: Prior, state: State, rng: Generator, out: Floats) -> None:
        """Fill each row of `out`, which comes as zeros, with a draw of b, σ and λ."""
        kernels.narrow_sweeps(self._data, tuning, prior, state, rng, out)


class Wide:
    """Draws through an n x n system, by Bhattacharya, Chakraborty and Mallick's method (2016).

    With V = T / λ², a ~ N(0, V) and e ~ N(0, I), a draw of b / σ is

        a + V Z'(I + Z V Z')⁻¹ (y / σ - Z a - e).
    """

    wide = True

    def __init__(self, block: Block, roots: Floats, y: Floats) -> None:
        self.rows, self.columns = len(y), len(block)
        self._block, self._roots, self._y = block, roots, y

    def seconds(self, prior: Prior, state: State) -> float:
        """Guess how long a sweep takes, to call Python, draw t, and form and factorize M."""
        entries = self._block.values.size
        return 1e-4 + 1e-7 * self.columns + 4e-11 * self.rows * (entries + 2 * self.rows**2)

    def equations(self, state: State) -> tuple[Floats, Floats]:
        """Return M and the vector that it is solved against."""
        return self._products(np.sqrt(state.scales), np.zeros(self.columns))[0], self._y

    def sweep(self, tuning: bool, prior: Prior, state: State, rng: Generator, out: Floats) -> None:
        """Fill each row of `out` with a draw of b, σ and λ."""
        for draw in out:
            deviations, normal = np.sqrt(state.scales), rng.standard_normal(self.columns)
            M, image = self._products(deviations, normal)
            lower, solved, sigma = kernels.draw_noise(
                M, self._y, self.rows, True, tuning, prior, state, rng
            )
            lam = state.lam[0]
            noise = blas.dtrsv(lower.T, image / lam + rng.standard_normal(self.rows), trans=1)
            dual = blas.dtrsv(lower.T, solved / sigma - noise)
            correlations = self._block.correlate(self._roots * dual / lam)
            ratios = deviations / lam * (normal + deviations * correlations)
            kernels.draw_scales(ratios, prior, state, rng)
            draw[:-2], draw[-2], draw[-1] = sigma * ratios, sigma, state.lam[0]

    def _products(self, deviations: Floats, normal: Floats) -> tuple[Floats, Floats]:
        """Return Z T Z' and Z T^½ normal."""
        if self._block.sparse:
            scaled = self._block.times(deviations)
            M, image = scaled.kernel(), scaled.predict(normal)
        else:  # A slab at a time stays in the cache, and no second copy of X is made.
            M, image = np.zeros((self.rows, self.rows)), np.zeros(self.rows)
            step = max(_ENTRIES_IN_CACHE // self.rows, _FEWEST_IN_SLAB)
            room = np.empty((min(step, self.columns), self.rows))
            for start in range(0, self.columns, step):
                part = slice(start, start + step)
                slab = room[: self.columns - start]
                np.einsum("ij,i->ij", self._block.values[part], deviations[part], out=slab)
                M += slab.T @ slab
                image += normal[part] @ slab
        return np.ascontiguousarray(M * self._roots * self._roots[:, None]), image * self._roots


System = Narrow | Wide
