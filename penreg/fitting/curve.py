"""The mean and the standard error of the folds' errors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from penreg.arrays import Floats, Mask

#: A fall of less than this share of the error is not worth a longer grid.
CLEAR_FALL = 0.01


@dataclass(frozen=True, eq=False)
class Curve:
    """Statistics over the folds, each weighted by its `share` of the data."""

    share: Floats
    per_repeat: float

    @classmethod
    def of(cls, sizes: Floats, per_repeat: float) -> Curve:
        """Weight each fold by the weight that it holds out."""
        return cls(sizes / sizes.sum(), per_repeat)

    def keeping(self, folds: Mask) -> Curve:
        """Return the statistics over some of the folds."""
        return Curve.of(self.share[folds], self.per_repeat * folds.sum() / len(folds))

    def mean(self, errors: Floats) -> Floats:
        """Return each point's mean error; `errors` is folds x points."""
        return self.share @ errors

    def standard_error(self, errors: Floats) -> Floats:
        """Return √(weighted variance / (k - 1)), for the k folds of one repeat; NaN if k = 1."""
        if len(self.share) == 1:
            return np.full(errors.shape[1], np.nan)
        with np.errstate(invalid="ignore"):
            deviations = np.sqrt(self.share)[:, None] * (errors - self.mean(errors))
        return np.hypot.reduce(np.abs(deviations)) / np.sqrt(max(self.per_repeat - 1, 1))

    def still_falling(self, errors: Floats) -> bool:
        """Tell whether the error is least at the end, and fell clearly over the last tenth."""
        if errors.shape[1] == 1:
            return False
        mean, tenth = self.mean(errors), max(errors.shape[1] // 10, 1)
        least_at_end = mean[-1] <= np.fmin.reduce(mean)
        falls = errors[:, [-1 - tenth]] - errors[:, [-1]]  # One for each fold.
        clear = np.fmax(self.standard_error(falls)[0], CLEAR_FALL * abs(mean[-1]))
        return bool(least_at_end and self.mean(falls)[0] > clear)
