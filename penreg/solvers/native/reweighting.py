"""Any smooth loss, as repeated weighted least squares.

A batch of neighbouring points shares one set of row weights, so one Gram matrix and one factor
serve them all, and each pass over the rows is a matrix product. Every point has its own exact
gradient, so sharing changes only how fast it converges, and Anderson mixing makes up for most of
that. A batch that lags is halved, down to a single point, where this is Newton's method.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.problem import Problem
from penreg.runtime.parallel import stop_if_abandoned
from penreg.solvers.native.engine import Engine, Leg, OutgrownError
from penreg.solvers.native.fitter import Fitted, Fitter
from penreg.solvers.native.pointwise import optimality_error
from penreg.solvers.native.quadratic_model import QuadraticModel
from penreg.solvers.native.working_set import WorkingSet
from penreg.solvers.separation import require_minimum

_PATIENCE = 12  # Steps for which a batch keeps its weights.
_MEMORY = 5  # Steps that Anderson mixing looks back on.
_MOST_NEWTON_STEPS = 1000
_RUNAWAY = 100.0  # A spread of eta that suggests a likelihood with no maximum.
_ENTRIES_AT_ONCE = 1 << 20


class _Batch(NamedTuple):
    """Points being solved together.

    A row of `x` is (b, intercept, lambda), and a row of `gradient` is (Z'theta, Σ theta).
    """

    x: Floats
    eta: Floats
    gradient: Floats
    errors: Floats
    targets: Floats

    def take(self, points: Indices | Mask | slice) -> _Batch:
        return _Batch(*(array[points] for array in self))

    def put(self, points: Indices, other: _Batch) -> None:
        for array, new in zip(self, other, strict=True):
            array[points] = new


class Reweighting(Fitter):
    """See the module's description."""

    stride = 0.7  # Each step costs more here, so it pays to keep the working set small.
    _model: QuadraticModel

    def __init__(self, problem: Problem, engine: Engine) -> None:
        super().__init__(problem, engine)
        self.name = f"reweighted {engine.name}"
        self._largest_batch = int(np.clip(_ENTRIES_AT_ONCE // len(problem.y), 2, 32))
        self._batch_size, self._stride = min(self._largest_batch, 16), 0.4
        self._modelled = False
        self._tails = problem.loss_unit * (problem.loss.robust or not problem.loss.has_conjugate)
        self._eta_size = problem.eta_unit + float(np.abs(problem.offset) @ problem.weights)

    def next_start(self, start: Fitted, fitted: Fitted, good: int) -> Fitted:
        """Return the last three good points, which foretell the next."""
        return Fitted.join([start, fitted.take(slice(good))]).take(slice(-3, None))

    def fit(self, working: WorkingSet, start: Fitted, leg: Leg) -> tuple[Fitted, int]:
        self._working, self._squares = working, working.squares
        self._may_run_away = not leg.by_budget and leg.targets[-1] == 0
        x = np.column_stack(start)[[0, -1] if len(start.lams) > 1 else [0]]
        eta = self._predictor(x)
        gradient = self._gradient(self.problem.dual(eta))
        trail, done = _Batch(x, eta, gradient, np.zeros(len(x)), x[:, -1]), [x[:0]]
        targets = leg.targets
        while len(targets):
            # One quadratic model holds only so far, so a distant target is reached by waypoints.
            here = trail.take(slice(-1, None))
            lam = here.x[0, -1]
            floor = max(leg.floor, self._stride * lam if lam > leg.tiny else 0.0)
            part = leg._replace(targets=targets[: self._batch_size].copy(), floor=float(floor))
            if len(done) > 1 and not leg.by_budget and targets[0] < leg.floor:
                break
            with np.errstate(over="ignore", invalid="ignore"):
                foreseen = self._model_ahead(trail.x[:, -1], trail.eta, part)
                batch, reached = self._solve_batch(here, part, foreseen)
            trail, targets = batch.take(slice(len(batch.x) // 2, None)), targets[reached:]
            if reached:
                done.append(batch.x)
            elif floor == leg.floor:
                break
        x = np.concatenate(done) if len(done) > 1 else trail.x[-1:]
        return Fitted.of(x), len(leg.targets) - len(targets)

    def _model_ahead(self, lams: Floats, eta: Floats, leg: Leg, *, fresh: bool = False) -> bool:
        """Model the loss halfway along a leg, if a trail of points foretells eta; tell if so."""
        end = leg.floor if leg.by_budget else max(leg.floor, leg.targets[-1])
        foreseen = lams[0] > lams[-1] > end
        if foreseen or fresh or not self._modelled:
            fall = lams[-1] - np.sqrt(lams[-1] * end)
            ahead = min(fall / (lams[0] - lams[-1]), 3.0) if foreseen else 0.0
            middle = eta[-1] + ahead * (eta[-1] - eta[0])
            self._reweight(middle, shared=True, points=0 if fresh else min(len(leg.targets), 20))
        return bool(foreseen)

    def _solve_batch(self, here: _Batch, leg: Leg, foreseen: bool) -> tuple[_Batch, int]:
        """Trace the quadratic model at `here` along a leg, then refine each point."""
        rough = leg._replace(accuracy=1e3 * leg.accuracy)
        proposal, reached = self._propose(here, rough)
        leg = (leg if reached else rough._replace(by_budget=False))._replace(floor=0.0)
        targets = leg.targets[:reached] if reached else proposal[:, -1].copy()
        x = np.repeat(here.x, len(targets), axis=0)
        eta, gradient = (np.broadcast_to(row, (len(x), row.shape[1])) for row in here[1:3])
        x[:, -1] = proposal[:, -1]
        start = _Batch(x, eta, gradient, self._errors(x, gradient, targets, leg), targets)
        batch = self._advance(start, proposal, proposal, start.errors, leg)[0]
        steps = self._refine(batch, leg, modelled=foreseen)
        if steps > _PATIENCE:
            self._batch_size, self._stride = max(len(proposal) // 2, 1), min(self._stride**0.5, 0.8)
        elif steps <= _PATIENCE // 2:
            self._batch_size = min(
                self._batch_size + 1 + self._batch_size // 2, self._largest_batch
            )
            self._stride = max(self._stride ** (1.3 if steps > 2 else 2), 1e-3)
        return batch, reached

    def _refine(self, batch: _Batch, leg: Leg, *, modelled: bool = False) -> int:
        """Bring every point of the batch to the leg's accuracy, in place; count the steps."""
        left, steps = np.flatnonzero(~(batch.errors <= 1)), 0
        while steps < _MOST_NEWTON_STEPS:
            if len(left) == 0:
                return steps
            # A lone point that lags takes fresh weights at every step.
            patience = _PATIENCE if len(left) > 1 else 5 if steps == 0 else 1
            if steps or not modelled:
                self._reweight(batch.eta[left[len(left) // 2]], shared=patience > 1)
            left, taken = self._iterate(batch, left, leg, patience)
            steps += taken
            if len(left) > 1:
                for half in np.array_split(left, 2):
                    some = batch.take(half)
                    steps += self._refine(some, leg)
                    batch.put(half, some)
                return steps
        raise OutgrownError("reweighted least squares did not converge")

    def _iterate(
        self, batch: _Batch, left: Indices, leg: Leg, patience: int
    ) -> tuple[Indices, int]:
        """Take steps under one set of weights; return the points left unfinished, and the count."""
        now = batch if len(left) == len(batch.x) else batch.take(left)
        proposals, moves = np.empty((2, len(left), 0, now.x.shape[1]))
        metric = np.r_[self.problem.design.norms[self._working.columns], 1.0, 0.0]
        least = now.errors * (patience > 1)
        for step in range(patience + 1):
            stop_if_abandoned()
            unfinished = ~(now.errors <= 1)
            going = unfinished & (step < patience)
            if not going.any():
                batch.put(left, now)
                return left[unfinished], step
            if not going.all():
                batch.put(left[~going], now.take(~going))
                left, now, least = left[going], now.take(going), least[going]
                proposals, moves = proposals[going], moves[going]
            # Where the gap is first-order in the loss, an iterative engine must aim finer.
            finest = 0.1 * self._effort(now) if self._tails else 0.1
            accuracy = leg.accuracy * float(np.clip(0.03 * now.errors.min(), 1, 1e4)) * finest
            proposal, _ = self._propose(now, leg._replace(targets=now.targets, accuracy=accuracy))
            proposals = np.concatenate([proposals[:, 1 - _MEMORY :], proposal[:, None]], axis=1)
            moves = np.concatenate(
                [moves[:, 1 - _MEMORY :], ((proposal - now.x) * metric)[:, None]], axis=1
            )
            now, accepted = self._advance(now, _mixed(proposals, moves), proposal, least, leg)
            least = np.fmin(least, now.errors)
            if not accepted:
                proposals, moves = proposals[:, :0], moves[:, :0]
        raise AssertionError("The last step ends every point.")

    def _reweight(self, eta: Floats, *, shared: bool, points: int = 0) -> None:
        """Model the loss at eta; cautiously, if the model must serve many points or steps.

        The last model is kept if more steps for so many `points` would cost less than a new one.
        """
        if self._may_run_away and np.ptp(eta - self.problem.offset) > _RUNAWAY:
            require_minimum(self.problem, penalized=False)
            self._may_run_away = False
        model = QuadraticModel(self.problem, self.engine, eta, 1e-2 if shared else 1e-6)
        if points and self._modelled and len(eta) > 10 * len(self._working):
            change = np.abs(model.weights - self._model.weights).sum() / model.weights.sum()
            if change < min(0.15, 0.005 * len(self._working) / points):
                return
        self._model, self._modelled = model, True

    def _propose(self, now: _Batch, leg: Leg) -> tuple[Floats, int]:
        return self._model.minimize(self._squares, now.x, now.eta, now.gradient, leg)

    def _advance(
        self, now: _Batch, bold: Floats, plain: Floats, least: Floats, leg: Leg
    ) -> tuple[_Batch, bool]:
        """Move to `bold` where that is progress, else part of the way to `plain`; tell if all were.

        A lower objective is progress. So is an error under half the `least` so far, which is
        quicker to tell, and can stand in for it only a few times.
        """
        problem, squares = self.problem, self._squares
        x = bold.copy()
        x[:, :-2], x[:, -1] = np.clip(x[:, :-2], squares.lower, squares.upper), np.abs(x[:, -1])
        new = self._visit(x, now.targets, leg, balance=problem.compilable)
        doubted = np.flatnonzero(~(new.errors < 0.5 * least))
        if not len(doubted):
            return new, True
        old, plain, lams = now.take(doubted), plain[doubted], plain[doubted, -1]

        def penalty(x: Floats) -> Floats:
            return squares.fixed.value(x[:, :-2]) + lams * squares.penalty.value(x[:, :-2])

        held = penalty(old.x)
        before = problem.mean_loss(old.eta) + held
        after = problem.mean_loss(new.eta[doubted]) + penalty(x[doubted])
        failed = ~(after <= before + 1e-13 * (np.abs(before) + problem.loss_unit))
        if failed.any():
            old, rise, plain = old.take(failed), (penalty(plain) - held)[failed], plain[failed]
            share = self._line_search(old.eta, self._predictor(plain) - old.eta, rise)
            x = plain + (1 - share[:, None]) * (old.x - plain)
            x[:, -1] = plain[:, -1]
            new.put(doubted[failed], self._visit(x, old.targets, leg, balance=False))
        return new, not failed.any()

    def _visit(self, x: Floats, targets: Floats, leg: Leg, *, balance: bool) -> _Batch:
        """Return the points at x; to `balance` them is to give each intercept a step of its own.

        Under a log link, the intercept's error otherwise spoils every second step.
        """
        eta = np.ascontiguousarray(self._predictor(x))
        if balance and self.problem.spec.intercept:
            theta, shifts = self.problem.compiled_dual().balance(eta, 1 / self._model.weights.sum())
            x[:, -2] += shifts
        else:
            theta = self.problem.dual(eta)
        gradient = self._gradient(theta)
        return _Batch(x, eta, gradient, self._errors(x, gradient, targets, leg), targets.copy())

    def _gradient(self, theta: Floats) -> Floats:
        return np.column_stack([self._working.block.correlate(theta), theta.sum(axis=1)])

    def _line_search(self, eta: Floats, ahead: Floats, rise: Floats) -> Floats:
        """Return the t <= 1 that nearly minimizes loss(eta + t ahead) + t rise, by bisection.

        Coming near the minimum matters for Huber's loss: that is where rows turn into inliers.
        """

        def slope(t: Floats) -> Floats:
            return rise - np.einsum("ij,ij->i", self.problem.dual(eta + t[:, None] * ahead), ahead)

        low, high, t = np.zeros(len(eta)), np.ones(len(eta)), np.ones(len(eta))
        flat = 0.1 * np.minimum(slope(low), 0.0)
        going = flat < 0
        low[~going] = 1.0  # The slope is lost in round-off, so the step is tiny.
        for _ in range(80):
            slopes = slope(t)
            low, high = np.where(going & (slopes <= 0), t, low), np.where(slopes <= 0, high, t)
            going &= ~((flat <= slopes) & (slopes <= 0)) & (low < high * (1 - 1e-9))
            if not going.any():
                break
            t = np.where(low > 0, (low + high) / 2, high / 4)
        return low

    def _errors(self, x: Floats, gradient: Floats, targets: Floats, leg: Leg) -> Floats:
        """Return each point's distance from optimality, over what the leg's accuracy allows."""
        problem, squares, coefs, lams = self.problem, self._squares, x[:, :-2], x[:, -1]
        gradient, drift = gradient[:, :-1], gradient[:, -1]
        shrinkage = squares.fixed + squares.penalty.times(lams[:, None])
        unit, noise = problem.loss_unit, self._noise
        units, share = problem.gradient_units[self._working.columns], leg.accuracy / unit
        errors = optimality_error(
            shrinkage, squares, coefs, gradient, noise * units, leg.accuracy, unit, self._tails
        )
        if problem.spec.intercept:
            typical = np.maximum((np.abs(gradient) / units).max(axis=1, initial=0.0), 1e-2)
            allowed = np.maximum(0.1 * share * typical, 1e-14 * noise) * unit / problem.eta_unit
            if self._working.complete:  # No outside column's margin has to cover the drift.
                bulk = (
                    np.abs(coefs) @ problem.design.norms[self._working.columns] + problem.eta_unit
                )
                allowed = np.maximum(allowed, 0.2 * leg.accuracy / bulk)
            errors = np.maximum(errors, np.abs(drift) / allowed)
        if leg.by_budget:
            over = squares.penalty.value(coefs) - targets
            waste = np.where(over > 0, over / (1e-10 * targets), -over * lams / leg.accuracy * 2)
            errors = np.maximum(errors, waste)
        return errors

    @property
    def _noise(self) -> float:
        """How many times its own round-off the gradient has: eta's comes through the curvature."""
        spread = self._eta_size * self.problem.eta_unit
        return max(1.0, float(self._model.weights.sum()) * spread / self.problem.loss_unit)

    def _effort(self, now: _Batch) -> float:
        """Return the least g'b of the points, as a share of the null loss."""
        efforts = np.abs(np.einsum("ij,ij->i", now.gradient[:, :-1], now.x[:, :-2]))
        return float(np.clip(efforts.min() / self.problem.loss_unit, 1e-6, 1.0))

    def _predictor(self, x: Floats) -> Floats:
        return self.problem.predictor(self._working.block, x[:, :-2], x[:, -2])


def _mixed(proposals: Floats, moves: Floats) -> Floats:
    """Return, for each point, the mixture of its proposals whose moves cancel best."""
    latest = proposals[:, -1].copy()
    if proposals.shape[1] == 1:
        return latest
    changes = moves[:, :-1] - moves[:, -1:]
    system = changes @ changes.transpose(0, 2, 1)
    diagonal = np.einsum("ijj->ij", system)
    diagonal += 1e-10 * diagonal + 1e-300
    shares = np.linalg.solve(system, -changes @ moves[:, -1, :, None])
    mixed = latest + (shares.transpose(0, 2, 1) @ (proposals[:, :-1] - latest[:, None]))[:, 0]
    return np.where((latest == 0) | ~np.isfinite(mixed), latest, mixed)
