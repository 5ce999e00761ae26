"""The errors that penreg raises."""


class PenregError(Exception):
    """The base class of every error that penreg raises.

    Examples
    --------
    >>> import penreg as pr
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
    >>> try:
    ...     pr.Model(pr.Squared(), pr.L1()).fit(X, y, lam=-1)
    ... except pr.PenregError as error:
    ...     print(type(error).__name__)
    InputError
    """


class InputError(PenregError, ValueError):
    """The data, a term or an argument can't be used as given.

    Examples
    --------
    >>> import penreg as pr
    >>> try:
    ...     pr.Quantile(50)
    ... except pr.InputError:
    ...     print("A quantile lies between 0 and 1.")
    A quantile lies between 0 and 1.
    """


class UnsupportedError(PenregError, ValueError):
    """The solver or method that was asked for can't take this model.

    Examples
    --------
    >>> import penreg as pr
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
    >>> try:
    ...     pr.Model(pr.Squared(), pr.SCAD()).fit(X, y, budget=1)
    ... except pr.UnsupportedError:
    ...     print("SCAD has no budget form.")
    SCAD has no budget form.
    """


class InfeasibleError(PenregError, ValueError):
    """No coefficients satisfy the constraints.

    Examples
    --------
    >>> import penreg as pr
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
    >>> try:
    ...     pr.Model(pr.Squared(), pr.L1(), constraints=[pr.Bounds(1)]).fit(X, y, budget=1)
    ... except pr.InfeasibleError:
    ...     print("Two coefficients of at least 1 exceed the budget.")
    Two coefficients of at least 1 exceed the budget.
    """


class UnboundedError(PenregError, ValueError):
    """The objective has no minimizer, or nothing chooses among its many.

    Examples
    --------
    >>> import penreg as pr
    >>> try:
    ...     pr.Model(pr.Logistic()).fit([[1], [2], [3], [4]], [0, 0, 1, 1])
    ... except pr.UnboundedError:
    ...     print("The classes are separated, so the best slope is infinite.")
    The classes are separated, so the best slope is infinite.
    """


class ConvergenceError(PenregError):
    """No solver could show that its answer is within the model's `tol` of the optimum.

    penreg raises this error rather than return an answer that it can't vouch for.

    Examples
    --------
    Unlike penreg's other errors, it does not say that an input is wrong.

    >>> import penreg as pr
    >>> issubclass(pr.ConvergenceError, ValueError)
    False
    """
