"""The group lasso."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.data.checks import as_grid, is_missing
from penreg.errors import InputError
from penreg.terms.context import Context, Numbered
from penreg.terms.penalty import Penalty
from penreg.terms.shrinkage import Shrinkage, sum_of_norms

if TYPE_CHECKING:
    import cvxpy as cp


class GroupL1(Penalty):
    r"""The group lasso, which sets whole groups of coefficients exactly to zero.

    .. math:: P(b) = \sum_g \sqrt{p_g} \|b_g\|_2

    Group g has p_g columns, whose coefficients are b_g. ``GroupL1(groups) + L1()`` is the
    sparse-group lasso.

    Parameters
    ----------
    groups : optional
        One label for each column, or lists of columns by position or name, which may overlap. A
        dict or series maps each column to its label, or each label to its columns. A
        column in no group, or labelled None, is free. By default each column of a frame is a
        group, so that a categorical column's dummies enter together.
    weights : array, optional
        One for each group, in order of first appearance, in place of √size.

    Examples
    --------
    >>> import penreg as pr
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> penalty = pr.GroupL1({"person": ["age", "sex"], "body": ["bmi", "bp"]})
    >>> pr.Model(pr.Squared(), penalty).fit(X[["age", "sex", "bmi", "bp"]], y, lam=20).selected
    ['bmi', 'bp']
    """

    sees_scaled = True

    def __init__(self, groups: Any = None, weights: Any = None) -> None:
        if Numbered.suits(groups):
            groups = Numbered(groups.items())
        elif isinstance(groups, Mapping) or any(
            isinstance(key, str) for key in getattr(groups, "keys", list)()
        ):
            groups = _from_mapping(dict(groups.items()))
        if isinstance(groups, str) or not isinstance(groups, Iterable | None):
            raise InputError(
                f"GroupL1 takes one label for each column, or lists of columns; got {groups!r}."
            )
        if groups is not None and not isinstance(groups, Numbered):
            groups = groups.tolist() if hasattr(groups, "tolist") else list(groups)
            if any(_is_list(entry) for entry in groups):
                groups = [_as_list(entry) for entry in groups]
        self.groups = groups
        self.weights = None if weights is None else as_grid(weights, "GroupL1's weights")

    @property
    def notation(self) -> tuple[str, ...]:
        text, latex = ("√|g|", r"\sqrt{|g|}") if self.weights is None else ("w_g", "w_g")
        return f"Σ_g {text} ‖${{v}}[g]‖₂", rf"\sum_g {latex} \, \| {{$v}}_g \|_2"

    def prepare(self, context: Context) -> Penalty:
        if isinstance(self.groups, Numbered):
            by_label = context.goes_by_label(self.groups)
            groups = dict(self.groups) if by_label else list(self.groups.values())
            return GroupL1(groups, self.weights).prepare(context)
        if self.groups and isinstance(self.groups[0], list):
            members = [context.locate(group, "A group of GroupL1") for group in self.groups]
            sizes, flat = np.array(list(map(len, members))), np.concatenate(members)
        else:
            labels = self.groups
            if labels is None:
                labels = [context.schema.sources[j] for j in context.columns]
            sizes, flat = _by_label(labels, context.size)
        if not sizes.all() or len(sizes) == 0:
            raise InputError("GroupL1 has an empty group, or none. Give each at least one column.")
        weights = np.sqrt(sizes) if self.weights is None else self.weights
        if len(weights) != len(sizes):
            raise InputError(f"GroupL1 has {len(sizes)} groups, but {len(weights)} weights.")
        return Groups(flat, sizes, weights)

    def expression(self, beta: cp.Expression) -> cp.Expression:
        return self.prepare(Context.unnamed(beta.size)).expression(beta)

    def shrinkage(self, size: int) -> Shrinkage | None:
        return self.prepare(Context.unnamed(size)).shrinkage(size)


class Groups(Penalty):
    """Groups by position: `members` lists the columns of each group in turn."""

    is_seminorm = True

    def __init__(self, members: Indices, sizes: Indices, weights: Floats) -> None:
        used = weights > 0
        self.members = members[np.repeat(used, sizes)]
        self.sizes, self.weights = sizes[used], weights[used]
        self._starts = np.cumsum(self.sizes) - self.sizes

    def expression(self, beta: cp.Expression) -> cp.Expression:
        return sum_of_norms(beta, np.split(self.members, self._starts[1:]), self.weights)

    def value(self, beta: Floats) -> float:
        return float(self.weights @ self._lengths(beta))

    def shrinkage(self, size: int) -> Shrinkage | None:
        if not self.has_prox:
            return None
        groups, radius = np.full(size, -1), np.zeros(size)
        firsts = np.minimum.reduceat(self.members, self._starts)
        groups[self.members] = np.repeat(firsts, self.sizes)
        radius[self.members] = np.repeat(self.weights, self.sizes)
        return Shrinkage(size, {}, groups, radius)

    @property
    def has_prox(self) -> bool:
        return bool(np.bincount(self.members, minlength=1).max() <= 1)  # No groups overlap.

    def prox(self, v: Floats, step: float) -> Floats:
        cut, beta = step * self.weights, v.copy()
        beta[self.members] *= np.repeat(1 - cut / np.maximum(self._lengths(v), cut), self.sizes)
        return beta + 0.0  # Adding 0 turns -0 into 0.

    def split(self, size: int) -> list[Penalty]:
        """Return it as the sum of groups that do not overlap, and of the others if there are any.

        The first part is a `Shrinkage`, with which screening can rule out columns.
        """
        if self.shrinkage(size) is not None:
            return [self]
        taken, apart = np.zeros(size, dtype=bool), np.zeros(len(self.sizes), dtype=bool)
        for group, members in enumerate(np.split(self.members, self._starts[1:])):
            if not taken[members].any():
                taken[members] = apart[group] = True
        return [Groups(self.members, self.sizes, self.weights * mask) for mask in (apart, ~apart)]

    def snap(self, beta: Floats, tolerance: Floats) -> Floats:
        vanishing = self._lengths(beta) <= self._lengths(tolerance)
        snapped = beta.copy()
        snapped[self.members[np.repeat(vanishing, self.sizes)]] = 0.0
        return snapped

    def __repr__(self) -> str:
        return "GroupL1 with overlapping or unevenly scaled groups"

    def _lengths(self, beta: Floats) -> Floats:
        return np.sqrt(np.add.reduceat(beta[self.members] ** 2, self._starts))


def _by_label(labels: list[Any], size: int) -> tuple[Indices, Indices]:
    """Return the groups' sizes and members, in order of first appearance."""
    if len(labels) != size:
        raise InputError(
            f"GroupL1 has {len(labels)} labels, but applies to {size} columns. Give one for each "
            "of model.feature_names(X), or lists of columns."
        )
    distinct = [label for label in dict.fromkeys(labels) if not is_missing(label)]
    code_of = {label: code for code, label in enumerate(distinct)}
    codes = np.array([code_of.get(label, -1) for label in labels])
    grouped = np.flatnonzero(codes >= 0)
    return np.bincount(codes[grouped]), grouped[np.argsort(codes[grouped], kind="stable")]


def _from_mapping(mapping: dict[Any, Any]) -> list[list[Any]]:
    """Return lists of columns, from each group's columns or else from each column's group."""
    if any(map(_is_list, mapping.values())):
        return [_as_list(members) for members in mapping.values()]
    members: dict[Any, list[Any]] = {}
    for column, label in mapping.items():
        if not is_missing(label):
            members.setdefault(label, []).append(column)
    return list(members.values())


def _is_list(entry: Any) -> bool:
    return not isinstance(entry, str | int | float) and isinstance(entry, Iterable)


def _as_list(entry: Any) -> list[Any]:
    if not _is_list(entry):
        return [entry]
    return entry.tolist() if hasattr(entry, "tolist") else list(entry)
