"""Products of a large matrix with a few vectors.

BLAS first copies the matrix into tiles, which costs as much as multiplying by about eight vectors.
These read it in place, once. Each fills the columns of `out` from `start` up to `stop`.
"""

from penreg.arrays import Floats
from penreg.runtime.jit import kernel, subkernel

Four = tuple[float, float, float, float]

_SLAB = 2048  # Entries of each vector that are kept in cache at a time.


@subkernel
def _plus(sums: Four, factor: float, x: Four) -> Four:
    a, b, c, d = sums
    return a + factor * x[0], b + factor * x[1], c + factor * x[2], d + factor * x[3]


@subkernel
def _inner(u: Four, x: Four) -> float:
    return u[0] * x[0] + u[1] * x[1] + u[2] * x[2] + u[3] * x[3]


@subkernel
def _four_rows(rows: Floats, first: int, step: int, stop: int, slab: slice) -> tuple[Floats, ...]:
    """Return a slab of four rows, `step` apart. The row before `stop` stands in for any after."""
    last = stop - 1
    b, c, d = min(first + step, last), min(first + 2 * step, last), min(first + 3 * step, last)
    return rows[first, slab], rows[b, slab], rows[c, slab], rows[d, slab]


@subkernel
def _four_entries(row: Floats, first: int) -> Four:
    """Return four entries from `first` on, with zeros after the last."""
    left = len(row) - first
    a, b = row[first] if left > 0 else 0.0, row[first + 1] if left > 1 else 0.0
    return a, b, row[first + 2] if left > 2 else 0.0, row[first + 3] if left > 3 else 0.0


@kernel
def add_inner_products(vectors: Floats, rows: Floats, start: int, stop: int, out: Floats) -> None:
    """Add ``vectors @ rows.T`` to `out`, four vectors by four rows at a time."""
    quarter = (stop - start + 3) // 4  # Four steady streams are fetched ahead; short hops are not.
    for entry in range(0, rows.shape[1], _SLAB):
        slab = slice(entry, entry + _SLAB)
        for j in range(start, start + quarter):
            a, b, c, d = _four_rows(rows, j, quarter, stop, slab)
            for k in range(0, len(vectors), 4):
                s, t, u, v = _four_rows(vectors, k, 1, len(vectors), slab)
                with_s = with_t = with_u = with_v = 0.0, 0.0, 0.0, 0.0
                for i in range(len(a)):
                    x = a[i], b[i], c[i], d[i]
                    with_s, with_t = _plus(with_s, s[i], x), _plus(with_t, t[i], x)
                    with_u, with_v = _plus(with_u, u[i], x), _plus(with_v, v[i], x)
                for vector, sums in enumerate((with_s, with_t, with_u, with_v)):
                    for row in range(4):
                        if k + vector < len(vectors) and j + row * quarter < stop:
                            out[k + vector, j + row * quarter] += sums[row]


@kernel
def add_combinations(vectors: Floats, rows: Floats, start: int, stop: int, out: Floats) -> None:
    """Add ``vectors @ rows`` to `out`, two vectors by eight rows at a time."""
    for entry in range(start, stop, _SLAB):
        slab = slice(entry, min(entry + _SLAB, stop))
        for j in range(0, len(rows), 8):
            a, b, c, d = _four_rows(rows, j, 1, len(rows), slab)
            e, f, g, h = _four_rows(rows, min(j + 4, len(rows) - 1), 1, len(rows), slab)
            for k in range(0, len(vectors), 2):
                first, s, t = (
                    out[k, slab],
                    _four_entries(vectors[k], j),
                    _four_entries(vectors[k], j + 4),
                )
                if k + 1 == len(vectors):
                    for i in range(len(a)):
                        x, y = (a[i], b[i], c[i], d[i]), (e[i], f[i], g[i], h[i])
                        first[i] += _inner(s, x) + _inner(t, y)
                    break
                second = out[k + 1, slab]
                u, v = _four_entries(vectors[k + 1], j), _four_entries(vectors[k + 1], j + 4)
                for i in range(len(a)):
                    x, y = (a[i], b[i], c[i], d[i]), (e[i], f[i], g[i], h[i])
                    first[i] += _inner(s, x) + _inner(t, y)
                    second[i] += _inner(u, x) + _inner(v, y)
