"""The design of a Dask X: Z'theta is a pass, and columns are fetched as solvers ask for them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.cached import cached_property
from penreg.data.block import Block
from penreg.data.dataset import Dataset
from penreg.data.design import Design
from penreg.errors import InputError


class LazyDesign(Design):
    """Z = (X - mean) / scale, where X is `tiles`."""

    is_lazy = True

    def __init__(self, data: Dataset, *, intercept: bool, standardize: bool) -> None:
        self.tiles, self._names = data.X, data.schema.names
        self._correlations: Floats | None = None  # The last ones, which tell what may enter next.
        super().__init__(data, intercept=intercept, standardize=standardize)

    def take(self, columns: Indices, rows: Indices | None = None) -> Block:
        fetch = super().take
        if not self.tiles.tall or len(self._patched) or not len(columns):
            return fetch(columns, rows)
        factor = self._factor[columns]
        if rows is not None:  # As in `Design`, since a constant column may vary there.
            factor = np.where(factor > 0, factor, 1.0)

        def predict(coefs: Floats) -> Floats:
            some = self.rows if rows is None else rows
            return self.tiles.predict(columns, coefs * factor, self.mean, some)

        return _Unfetched(len(columns), lambda: fetch(columns, rows), predict)

    def correlate(self, vectors: Floats) -> Floats:
        products = super().correlate(vectors)
        self._correlations = np.abs(products[-1])
        return products

    def _moments(self, share: Floats, centred: bool) -> tuple[Floats, Floats, Floats]:
        _, origin, offset, variance = self.tiles.moments(share)
        if not centred:
            with np.errstate(over="ignore"):
                variance = variance + (origin + offset) ** 2
            origin = offset = np.zeros(len(variance))
        if not np.isfinite(variance).all():
            name = self._names[np.argmin(np.isfinite(variance))]
            raise InputError(f"Column {name!r} of X is too large to square. Rescale it.")
        return origin, offset, np.sqrt(variance)

    def _shift_to_origin(self, columns: Indices, origin: Floats, offset: Floats) -> None:
        """Do nothing, since each pass centres the columns before it multiplies."""

    def _product(self, vectors: Floats) -> Floats:
        return self.tiles.correlate(vectors, self._centre)

    def _read(
        self, columns: Indices, rows: Indices, centre: Floats, factor: Floats, values: Floats
    ) -> None:
        for k, column in enumerate(self.tiles.fetch(columns, self._correlations)):
            values[k] = (column[rows] - centre[k]) * factor[k]


class _Unfetched(Block):
    """Columns of a tall design. The workers predict from them, and any other use fetches them."""

    sparse = False
    _fetch: Callable[[], Block]
    _predict: Callable[[Floats], Floats]

    def __init__(
        self, size: int, fetch: Callable[[], Block], predict: Callable[[Floats], Floats]
    ) -> None:
        vars(self).update(shift=np.zeros(size), _fetch=fetch, _predict=predict)

    @cached_property
    def values(self) -> Floats:
        return self._fetch().values

    def predict(self, coefs: Floats) -> Floats:
        if "values" in vars(self):
            return super().predict(coefs)
        return self._predict(np.atleast_2d(coefs)).reshape(*coefs.shape[:-1], -1)
