"""The errors that penreg raises."""


class PenregError(Exception):
    """Base class of every error that penreg raises."""


class InputError(PenregError, ValueError):
    """The data, a term or an argument can't be used as given."""


class UnsupportedError(PenregError, ValueError):
    """The solver or method that was asked for can't take this model."""


class InfeasibleError(PenregError, ValueError):
    """No coefficients satisfy the constraints."""


class UnboundedError(PenregError, ValueError):
    """The objective has no minimizer, or nothing chooses among its many."""


class ConvergenceError(PenregError):
    """The solver could not certify an answer to the tolerance."""
