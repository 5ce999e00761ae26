"""The loss and the linear constraints as F(M x), in units where a typical x, z and F are 1."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from penreg.arrays import Floats, Mask
from penreg.cached import cached_property
from penreg.data.block import Block
from penreg.errors import ConvergenceError
from penreg.problem import Problem
from penreg.solvers.iterates import Dual
from penreg.solvers.proximal.newton import State
from penreg.solvers.working_set import WorkingSet
from penreg.terms.loss_capabilities import LossProx

# A model is kept while the last step changed eta by less than this, in typical units.
_SAME_MODEL = 1e-4
# A Newton step is shortened until the loss curves along it by no more than this times the model.
_TRUSTED = 1.5
_MOST_HALVINGS = 60
_NO_CURVE = _SAME_MODEL**4  # A step along which the model curves less is lost in round-off.
_NEGLIGIBLE = 1e-9  # More than the round-off that the method leaves, and less than any tol.


class Rows(ABC):
    """M' has a row for each working column and the intercept: the loss's part, then `Linear`'s.

    Attributes
    ----------
    linear
        A linear term that is taken off the objective.
    """

    rows: Floats
    linear: Floats | float = 0.0
    _fits_intercept = True

    def __init__(self, problem: Problem, working: WorkingSet, metric: Floats) -> None:
        self.problem = problem
        self.intercept = int(problem.spec.intercept and self._fits_intercept)
        self._working_block = working.block
        self._limits, self._sizes = np.empty((2, 0)), np.empty(0)
        self._constraints = np.empty((len(working) + self.intercept, 0))
        if problem.linear_rows:
            A, lower, upper = problem.linear
            A = A[:, working.columns].toarray()
            sizes = np.sqrt(A**2 @ (metric * problem.loss_unit))  # Of each row, at a typical x.
            self._sizes = np.where(sizes > 0, sizes, 1.0)
            self._limits = np.array([lower, upper]) / self._sizes
            self._constraints = np.pad(A.T / self._sizes, ((0, self.intercept), (0, 0)))

    @cached_property
    def _columns(self) -> Floats:
        ones = np.ones((self.intercept, len(self.problem.y)))
        return np.vstack([self._working_block.dense(), ones])

    @abstractmethod
    def begin(self, x: Floats, dual: Dual) -> State:
        """Return the first centre."""

    @abstractmethod
    def dual(self, state: State) -> Dual | None:
        """Return the dual in the problem's units."""

    @abstractmethod
    def _loss_prox(self, centre: Floats, u: Floats, sigma: float) -> LossProx:
        """Return z(u) on the loss's rows."""

    def prox(self, centre: State, sigma: float, u: Floats) -> LossProx:
        """Return z(u), and its Jacobian over sigma."""
        if not len(self._sizes):
            return self._loss_prox(centre.z, u, sigma)
        count = len(u) - len(self._sizes)
        z, slopes, axis = self._loss_prox(centre.z[:count], u[:count], sigma)
        pushed = centre.z[count:] + sigma * u[count:]
        held = np.minimum(np.maximum(pushed, self._limits[0]), self._limits[1])
        inside = (self._limits[0] < pushed) & (pushed < self._limits[1])
        axis = None if axis is None else np.append(axis, 0 * held)
        return LossProx(np.concatenate([z, held]), np.concatenate([slopes, inside]), axis)

    def advance(self, old: State, new: State, proximal: float) -> tuple[State, float]:
        """Return the next centre, and how far the loss's own gradient there may be from u's."""
        return new, 0.0

    def gradient_size(self, state: State) -> float:
        """Return the size of the dual, if F's prox subtracts it from something as large."""
        return 0.0

    def hold_at(self, coef: Floats) -> bool:
        """Tell whether the coefficients meet the constraints, but for a negligible error."""
        sums = coef @ self._constraints[: len(coef)]
        return bool((np.abs(sums.clip(*self._limits) - sums) <= _NEGLIGIBLE).all())

    def projected(self, coef: Floats, free: Mask) -> Floats:
        """Return the coefficients with the `free` ones moved negligibly, onto the binding rows.

        Each moves by a share of itself, so one that a row ties to a zero becomes exactly zero.
        """
        if not self.hold_at(coef):
            return coef
        constraints = self._constraints[: len(coef)]
        sums, (lower, upper) = coef @ constraints, self._limits
        misses = np.where(sums - lower < upper - sums, lower, upper) - sums
        system = constraints[free].T * coef[free]
        sizes = np.abs(system).max(axis=1, initial=0.0)
        binding = (np.abs(misses) <= _NEGLIGIBLE) & (sizes > 0)
        sizes = sizes[binding]
        shares = np.linalg.lstsq(system[binding] / sizes[:, None], misses[binding] / sizes)[0]
        moved = coef.copy()
        moved[free] *= np.where(1 + shares > _NEGLIGIBLE, 1 + shares, 0.0)
        return moved + 0.0  # Adding 0 turns -0 into 0.

    def _stacked(self, rows: Floats) -> Floats:
        if len(self._sizes):
            return np.hstack([rows, self._constraints])
        return np.ascontiguousarray(rows)

    def _scaled_prices(self, dual: Dual) -> Floats:
        prices = 0.0 if dual.prices is None else dual.prices
        return prices * self._sizes / self.problem.loss_unit

    def _prices(self, state: State) -> Floats | None:
        """Return the multipliers, which are exactly 0 for rows inside their limits."""
        if not (count := len(self._sizes)):
            return None
        z, u = state.z[-count:], state.u[-count:]
        binding = np.where(u > 0, z >= self._limits[1], z <= self._limits[0])
        return binding * u * self.problem.loss_unit / self._sizes


class ProxRows(Rows):
    """A loss that offers its prox. z is √w Z b, over a typical eta."""

    def __init__(self, problem: Problem, working: WorkingSet, metric: Floats) -> None:
        super().__init__(problem, working, metric)
        self._scales = np.sqrt(problem.weights) / problem.eta_unit
        self._columns *= self._scales
        self.rows = self._columns = self._stacked(self._columns)

    def begin(self, x: Floats, dual: Dual) -> State:
        u = -dual.theta / self._scales / self.problem.loss_unit
        return State(x, x @ self.rows, np.append(u, self._scaled_prices(dual)))

    def dual(self, state: State) -> Dual:
        u = state.u[: len(self._scales)]
        return Dual(-u * self._scales * self.problem.loss_unit, self._prices(state))

    def gradient_size(self, state: State) -> float:
        of_loss = state.u[: len(self._scales)]
        return 0.0 if self.problem.loss.quadratic else float(np.sqrt(of_loss @ of_loss))

    def _loss_prox(self, centre: Floats, u: Floats, sigma: float) -> LossProx:
        problem, scales = self.problem, self._scales
        step = sigma * problem.eta_unit**2 / problem.loss_unit
        eta, slopes, axis = problem.loss.prox(
            problem.y, problem.offset + (centre + sigma * u) / scales, step
        )
        axis = None if axis is None else axis * np.sqrt(problem.weights)
        return LossProx((eta - problem.offset) * scales, slopes, axis)


class SquaredRows(ProxRows):
    """Squared loss, whose prox is linear: F(z) = c ‖z - target‖² / 2."""

    _fits_intercept = False  # Centred columns leave it at 0.

    def __init__(self, problem: Problem, working: WorkingSet, metric: Floats) -> None:
        super().__init__(problem, working, metric)
        self._curvature = (problem.loss.quadratic or 1.0) * problem.eta_unit**2 / problem.loss_unit
        self._linear = self._curvature * problem.y * self._scales
        self._ones = np.ones(len(problem.y))

    def _loss_prox(self, centre: Floats, u: Floats, sigma: float) -> LossProx:
        slope = 1 / (1 + sigma * self._curvature)
        return LossProx(slope * (centre + sigma * (u + self._linear)), slope * self._ones)


class FixedRows(Rows):
    """No loss: only the constraints, and that the predictor be `eta` if that is given."""

    def __init__(
        self, problem: Problem, working: WorkingSet, metric: Floats, eta: Floats | None
    ) -> None:
        super().__init__(problem, working, metric)
        scales = np.sqrt(problem.weights) / problem.eta_unit
        count = 0 if eta is None else len(eta)
        self._target = np.empty(0) if eta is None else (eta - problem.offset) * scales
        self.rows = self._stacked((self._columns * scales)[:, :count])

    def begin(self, x: Floats, dual: Dual) -> State:
        return State(x, x @ self.rows, np.zeros(self.rows.shape[1]))

    def dual(self, state: State) -> None:
        return None

    def _loss_prox(self, centre: Floats, u: Floats, sigma: float) -> LossProx:
        return LossProx(self._target, np.zeros(len(u)))


class NewtonRows(Rows):
    """A smooth loss, by its quadratic model at each centre: ‖z - z̄‖² / 2 and a linear term."""

    @cached_property
    def _block(self) -> Block:
        """The columns and any intercept. Those of several responses stay an operator."""
        if self.intercept:
            return Block(self._columns, np.zeros(len(self._columns)))
        return self._working_block

    def begin(self, x: Floats, dual: Dual) -> State:
        return self._model_at(x, self._theta(x), None, self._scaled_prices(dual), fresh=True)

    def dual(self, state: State) -> Dual | None:
        prices = self._prices(state)
        return None if prices is None else Dual(self._theta(state.x), prices)

    def advance(self, old: State, new: State, proximal: float) -> tuple[State, float]:
        """Shorten the step where the model fails. `proximal` is its curvature from sigma."""
        problem, move = self.problem, new.x - old.x
        count = len(new.u) - len(self._sizes)
        change = move @ self.rows[:, :count]
        modelled, share = float(change @ change) + proximal, 1.0
        with np.errstate(over="ignore", invalid="ignore"):
            for _ in range(_MOST_HALVINGS):
                x = new.x if share == 1 else old.x + share * move
                theta = self._theta(x)
                gradient_change = self.linear - self._block.correlate(theta) / problem.loss_unit
                if gradient_change @ move <= _TRUSTED * modelled or modelled < _NO_CURVE:
                    break
                share /= 2
        moved = float(np.linalg.norm(change))
        z, u = new.z[count:], new.u[count:]  # Those of the constraints.
        if share == 1:
            return self._model_at(x, theta, z, u, fresh=moved > _SAME_MODEL), moved * _SAME_MODEL
        z = old.z[count:] + share * (z - old.z[count:])
        u = old.u[count:] + share * (u - old.u[count:])
        return self._model_at(x, theta, z, u, fresh=True), np.inf

    def _loss_prox(self, centre: Floats, u: Floats, sigma: float) -> LossProx:
        return LossProx(centre + u, np.full(len(u), 1 / sigma))

    def _eta(self, x: Floats) -> Floats:
        return self.problem.offset + self._block.predict(x)

    def _theta(self, x: Floats) -> Floats:
        return self.problem.dual(self._eta(x))

    def _model_at(
        self, x: Floats, theta: Floats, held: Floats | None, prices: Floats, *, fresh: bool
    ) -> State:
        """Centre the model at x, with a new Hessian if `fresh`. `held` is the constraints' z."""
        if fresh:
            root = self._hessian_root(self._eta(x))
            self.rows = self._stacked(root / np.sqrt(self.problem.loss_unit))
        self.linear = self._block.correlate(theta) / self.problem.loss_unit
        z, count = x @ self.rows, self.rows.shape[1] - len(prices)
        if held is not None:
            z[count:] = held
        return State(x, z, np.append(np.zeros(count), prices))

    def _hessian_root(self, eta: Floats) -> Floats:
        """Return R' with R'R the mean loss's Hessian in x, and as few columns as is cheap."""
        loss, y, weights = self.problem.loss, self.problem.y, self.problem.weights
        if len(self._block) < len(eta):
            return _root(loss.gram(y, eta, weights, self._block))
        columns = self._block.dense()
        if loss.joint:
            return columns @ _root(loss.hessian(y, eta, weights, np.eye(len(eta))))
        return columns * np.sqrt(weights * loss.curvature(y, eta))


def rows_for(problem: Problem) -> type[Rows]:
    """Return the kind of rows that suits the loss."""
    if problem.loss.has_prox:
        return SquaredRows if problem.loss.quadratic else ProxRows
    return NewtonRows


def _root(matrix: Floats) -> Floats:
    """Return L with L L' = matrix, which may be singular and badly scaled."""
    if not np.isfinite(matrix).all():
        raise ConvergenceError(
            "The native solver's steps diverged. Raise lambda, or lower the budget."
        )
    lengths = np.sqrt(np.maximum(matrix.diagonal(), 0.0))
    units = np.where(lengths > 0, lengths, 1.0)
    values, vectors = np.linalg.eigh(matrix / units / units[:, None])
    return lengths[:, None] * vectors * np.sqrt(np.maximum(values, 0.0))
