"""Which class wrote each of a term's methods, and so whether a subclass may still use it."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, TypeVar

from penreg.errors import InputError
from penreg.terms.term import Term

T = TypeVar("T", bound=Term)
_USERS_TO_SET = {"sees_scaled"}  # The manual offers it to users' terms.


def author(term: Term, method: str) -> type:
    """Return the class whose version of `method` the term uses."""
    return _author(type(term), method)


@lru_cache(maxsize=256)
def _author(kind: type, method: str) -> type:
    return next(cls for cls in kind.__mro__ if method in vars(cls))


def is_users(term: Term, method: str) -> bool:
    """Tell whether the term's `method` runs a user's code."""
    module = author(term, method).__module__
    return not module.startswith("penreg.") or module.startswith("penreg.terms.custom")


def is_current(term: Term, method: str) -> bool:
    """Tell whether `method` was written for the term's expression, and not for a parent's."""
    return issubclass(author(term, method), author(term, "expression"))


def inherits_stale(term: Term, base: type, formula: str, methods: Iterable[str]) -> bool:
    """Tell whether any of `methods` was written for a parent's `formula`. The `base`'s suit any."""
    writer = author(term, formula)
    authors = (author(term, method) for method in methods)
    return any(cls is not base and not issubclass(cls, writer) for cls in authors)


def readied(term: T, method: str, *arguments: Any) -> T:
    """Call `prepare` or the like, unless it is a parent's, which would replace the term."""
    written = "conditions" if hasattr(term, "conditions") else "expression"
    is_parents = not issubclass(author(term, method), author(term, written))
    if is_users(term, written) and is_parents:
        return term
    return getattr(term, method)(*arguments)


def require_own_names(term: Term) -> None:
    """Refuse a user's term with a setting, such as `centred`, that solvers would read as theirs."""
    base = next(cls for cls in type(term).__mro__ if cls.__module__.startswith("penreg."))
    if not inspect.isabstract(base):  # A built-in term sets some of those on purpose.
        return
    for name, value in term.settings.items():
        replaces_method = callable(value) and callable(getattr(base, name, None))
        if hasattr(base, name) and name not in _USERS_TO_SET and not replaces_method:
            raise InputError(
                f"{type(term).__name__} sets self.{name}, a name that every {base.__name__} "
                "already has and that penreg's solvers read. Give your attribute another name."
            )
