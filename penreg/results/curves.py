"""Survival curves from a Cox fit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.data.checks import as_vector, in_memory, is_dask, listed
from penreg.data.dataset import require_aligned
from penreg.data.folds import label_codes
from penreg.data.frames import Table, is_frame
from penreg.data.memory import require_memory
from penreg.data.survival import Strata, combined_labels, label_columns, labels_in, strata_columns
from penreg.errors import InputError, UnsupportedError
from penreg.plot.style import short
from penreg.results.baseline import Baseline
from penreg.results.origin import Fitted
from penreg.terms.cox import Cox

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_MOST_CURVES = 1000  # More would take minutes to draw, and could not be read.
_BYTES_PER_ENTRY = 24  # Three tables of floats are held at once.


class Curves(Fitted):
    """What a `Fit` offers under `Cox`."""

    def survival(self, X: Any, times: Any, strata: Any = None, *, offset: Any = None) -> Floats:
        """Return exp(-risk H(t)), rows x times: the chance of having no event up to each time.

        The risk is `predict`, and H is the `baseline_hazard` of the row's stratum, as in `survfit`
        of a `coxph` fit. A row's features are taken to hold throughout. After the stratum's last
        event, the curve is level.

        Parameters
        ----------
        X, offset
            As for `predict`.
        times
            One or more times, in any order.
        strata
            A label for each row, one label for all, or columns, by name or by value. By default,
            the columns of X that the fit's strata came from.

        Examples
        --------
        >>> import penreg as pr
        >>> X = [[1], [1], [0], [1], [0], [0]]
        >>> y = pr.Survival(time=[1, 2, 3, 5, 6, 8], event=[1, 1, 1, 1, 1, 0])
        >>> fit = pr.Model(pr.Cox()).fit(X, y)
        >>> fit.survival([[0]], times=[2, 6]).round(2)
        array([[0.88, 0.42]])
        >>> hazard = fit.baseline_hazard()
        >>> ax = fit.plot_survival([[0], [1]], names=["control", "exposed"])
        """
        baseline = self._baseline()
        times = as_vector([times] if np.isscalar(times) else times, "times")
        log_risks, codes = self._rows(X, strata, offset)
        job = f"A table of {len(codes):,} rows by {len(times):,} times"
        require_memory(
            _BYTES_PER_ENTRY * len(codes) * len(times), job, "Ask for fewer rows or times."
        )
        return _survival(log_risks[:, None] + baseline.log_cumulative(codes, times))

    def baseline_hazard(self) -> pd.DataFrame:
        """Return the average training row's `cumulative_hazard` at each `time` of an event.

        With strata, each has its own rows, under `stratum`. Ties are treated as in the fit.
        """
        import pandas as pd

        baseline = self._baseline()
        logs = np.concatenate([baseline.curve(code)[1] for code in range(len(baseline.ends))])
        frame = pd.DataFrame({"time": baseline.times.copy(), "cumulative_hazard": np.exp(logs)})
        if baseline.strata:
            labels = pd.Index(baseline.strata.labels, tupleize_cols=False)
            frame.insert(0, "stratum", labels.repeat(np.diff(baseline.bounds)))
        return frame

    def plot_survival(
        self,
        X: Any,
        strata: Any = None,
        *,
        offset: Any = None,
        names: Any = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw each row's `survival` curve, to the end of its stratum's follow-up.

        `names` has a name for each row, or names columns of X that do. Rows of one name share a
        colour. By default a row is named by its index and its stratum.
        """
        from penreg.plot.curves import Curve, plot_curves

        baseline = self._baseline()
        log_risks, codes = self._rows(X, strata, offset)
        if len(codes) > _MOST_CURVES:
            raise InputError(
                f"X has {len(codes):,} rows, and the limit is {_MOST_CURVES:,} curves. Give the "
                "few rows that you want to compare."
            )
        if names is None:
            texts, order = _row_names(X, baseline.strata, codes), np.arange(len(codes))
        else:
            labels, columns = _labels(X, names, "names", len(codes))
            texts = [_in_words(label, columns) for label in labels.tolist()]
            order = (
                np.argsort(label_codes(labels), kind="stable") if columns else np.arange(len(codes))
            )
        curves = []
        for row in order:
            times, logs = baseline.curve(codes[row])
            survival = _survival(log_risks[row] + logs)
            curves.append(Curve(texts[row], times, survival, baseline.ends[codes[row]]))
        return plot_curves(curves, ax)

    def _baseline(self) -> Baseline:
        origin = self._origin
        if origin.baseline is not None:
            return origin.baseline
        if not any(isinstance(loss, Cox) for _, loss in origin.spec.loss.parts):
            raise UnsupportedError(
                f"Only Cox() has a baseline hazard and survival curves, not {origin.spec.loss!r}."
            )
        raise UnsupportedError(
            "This fit was saved by penreg 0.1.0, which kept no baseline hazard. Fit it again."
        )

    def _rows(self, X: Any, strata: Any, offset: Any) -> tuple[Floats, Indices]:
        """Return each row's log risk, and the code of its stratum."""
        if is_dask(X):
            raise UnsupportedError("Survival curves need X in memory. Call X.compute().")
        log_risks = self._relative_eta(X, offset)
        return log_risks, _stratum_codes(self._baseline(), X, in_memory(strata), len(log_risks))


def _survival(log_cumulative_hazard: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.exp(-np.exp(log_cumulative_hazard))


def _stratum_codes(baseline: Baseline, X: Any, strata: Any, rows: int) -> Indices:
    """Match each row's stratum to one that was fitted."""
    if baseline.strata is None:
        if strata is not None:
            raise InputError("The model was fitted without strata, so leave strata out.")
        return np.zeros(rows, np.intp)
    labels, columns = baseline.strata
    known = {label: code for code, label in enumerate(labels) if np.isfinite(baseline.ends[code])}
    choices = f"The strata are {listed(list(known))}."
    if strata is None:
        if not (columns and is_frame(X) and set(columns) <= set(Table(X).columns)):
            or_column = f", or give X the column {listed(columns)}" if columns else ""
            raise InputError(f"Each row needs a stratum: give strata={or_column}. {choices}")
        given = labels_in(Table(X), columns, "strata").tolist()
    elif (np.isscalar(strata) or _is_combination(strata)) and strata in known:
        given = [strata] * rows
    else:
        given = _labels(X, strata, "strata", rows)[0].tolist()
    for row, label in enumerate(given):
        if label not in known:
            raise InputError(
                f"Row {row} is in the stratum {label!r}, which had no rows in the fit and so has "
                f"no baseline hazard. {choices}"
            )
    return np.array([known[label] for label in given], np.intp)


def _is_combination(label: Any) -> bool:
    return isinstance(label, tuple) and all(np.ndim(part) == 0 for part in label)


def _labels(X: Any, given: Any, what: str, rows: int) -> tuple[np.ndarray, tuple[str, ...]]:
    """Read the names of columns, one label for all the rows, or a label for each row.

    Return the labels, and the columns of X that were named.
    """
    if is_frame(X):
        table = Table(X)
        columns = strata_columns(given, table)
        # Text that is no column's name is an unknown stratum, or else a mistyped name.
        if columns and (set(columns) <= set(table.columns) or (what == "names" and rows > 1)):
            return labels_in(table, columns, what), columns
    vectors = label_columns([given] * rows if np.isscalar(given) else given, what)
    require_aligned({"X": X, **vectors})
    return combined_labels(vectors, rows), ()


def _row_names(X: Any, strata: Strata | None, codes: Indices) -> list[str]:
    """Name each row by its index and any stratum, as in "Row 3 (sex = 1)"."""
    index = Table(X).index if is_frame(X) else range(len(codes))
    names = [short(label if isinstance(label, str) else f"Row {label}") for label in index]
    if strata is None:
        return names
    groups = [_in_words(strata.labels[code], strata.columns or ("stratum",)) for code in codes]
    return [f"{name} ({group})" for name, group in zip(names, groups, strict=True)]


def _in_words(label: Any, columns: tuple[str, ...]) -> str:
    """Return a label with the columns that it came from, as in "sex = 1, stage = II"."""
    if not columns:
        return short(label)
    pairs = zip(columns, label if len(columns) > 1 else [label], strict=True)
    return ", ".join(f"{short(column)} = {short(value)}" for column, value in pairs)
