"""Any smooth loss, as repeated weighted least squares.

A batch of neighbouring points shares one set of row weights, so one Gram matrix and one factor
serve them all, and each pass over the rows is a matrix product. Every point has its own exact
gradient, so sharing changes only how fast it converges, and Anderson mixing makes up for most of
that. A batch that lags is halved, down to a single point, where this is Newton's method.
"""

from __future__ import annotations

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


class _Batch:
    """Points being solved together. A row of `x` is the coefficients, intercept and lambda."""

    def __init__(self, x: Floats, eta: Floats, losses: Floats, targets: Floats) -> None:
        self.x, self.eta, self.losses, self.targets = x, eta, losses, targets

    def take(self, points: Indices | Mask) -> _Batch:
        return _Batch(self.x[points], self.eta[points], self.losses[points], self.targets[points])


class Reweighting(Fitter):
    """See the module's description."""

    stride = 0.7  # Each step costs more here, so it pays to keep the working set small.

    def __init__(self, problem: Problem, engine: Engine) -> None:
        super().__init__(problem, engine)
        self.name = f"reweighted {engine.name}"
        self._largest_batch = int(np.clip(_ENTRIES_AT_ONCE // len(problem.y), 2, 32))
        self._batch_size, self._stride = min(self._largest_batch, 16), 0.4
        self._modelled = False
        self._tails = problem.loss_unit * (problem.loss.robust or not problem.loss.has_conjugate)
        self._eta_size = problem.eta_unit + float(np.abs(problem.offset) @ problem.weights)

    def fit(self, working: WorkingSet, start: Fitted, leg: Leg) -> tuple[Fitted, int]:
        self._working, self._squares = working, working.squares
        self._may_run_away = not leg.by_budget and leg.targets[-1] == 0
        x = np.column_stack(start)
        eta = self._predictor(x)
        here, done = _Batch(x, eta, self.problem.mean_loss(eta), start.lams), [x[:0]]
        targets = leg.targets
        while len(targets):
            # One quadratic model holds only so far, so a distant target is reached by waypoints.
            lam = here.x[0, -1]
            floor = max(leg.floor, self._stride * lam if lam > leg.tiny else 0.0)
            part = leg._replace(targets=targets[: self._batch_size].copy(), floor=float(floor))
            if len(done) > 1 and not leg.by_budget and targets[0] < leg.floor:
                break
            with np.errstate(over="ignore", invalid="ignore"):
                batch, reached = self._solve_batch(here, part)
            here, targets = batch.take(np.array([-1])), targets[reached:]
            if reached:
                done.append(batch.x)
            elif floor == leg.floor:
                break
        x = np.concatenate(done) if len(done) > 1 else here.x
        return Fitted(x[:, :-2], x[:, -2], x[:, -1]), len(leg.targets) - len(targets)

    def _solve_batch(self, here: _Batch, leg: Leg) -> tuple[_Batch, int]:
        """Trace the quadratic model at `here` along a leg, then refine each point."""
        if not self._modelled:
            self._reweight(here.eta[0], shared=True)
            self._modelled = True
        theta = self.problem.dual(here.eta)
        rough = leg._replace(accuracy=1e3 * leg.accuracy)
        proposal, reached = self._propose(here, theta, self._working.block.correlate(theta), rough)
        batch = here.take(np.zeros(len(proposal), dtype=np.intp))
        batch.targets = leg.targets[:reached] if reached else proposal[:, -1].copy()
        self._advance(batch, proposal, proposal)
        steps = self._refine(
            batch, (leg if reached else rough._replace(by_budget=False))._replace(floor=0.0)
        )
        if steps > _PATIENCE:
            self._batch_size, self._stride = max(len(proposal) // 2, 1), min(self._stride**0.5, 0.8)
        elif steps <= _PATIENCE // 2:
            self._batch_size = min(
                self._batch_size + 1 + self._batch_size // 2, self._largest_batch
            )
            self._stride = max(self._stride ** (1.3 if steps > 2 else 2), 1e-3)
        return batch, reached

    def _refine(self, batch: _Batch, leg: Leg) -> int:
        """Bring every point of the batch to the leg's accuracy, in place; count the steps."""
        left, steps = np.arange(len(batch.x)), 0
        while steps < _MOST_NEWTON_STEPS:
            # A lone point that lags takes fresh weights at every step.
            patience = _PATIENCE if len(left) > 1 else 5 if steps == 0 else 1
            left, taken = self._iterate(batch, left, leg, patience)
            steps += taken
            if len(left) == 0:
                return steps
            if len(left) > 1:
                for half in np.array_split(left, 2):
                    some = batch.take(half)
                    steps += self._refine(some, leg)
                    batch.x[half], batch.eta[half], batch.losses[half] = (
                        some.x,
                        some.eta,
                        some.losses,
                    )
                return steps
        raise OutgrownError("reweighted least squares did not converge")

    def _iterate(
        self, batch: _Batch, left: Indices, leg: Leg, patience: int
    ) -> tuple[Indices, int]:
        """Take steps under one set of weights; return the points left unfinished, and the count."""
        problem, now = self.problem, batch.take(left)
        proposals, moves = np.empty((2, len(left), 0, now.x.shape[1]))
        metric = np.r_[problem.design.norms[self._working.columns], 1.0, 0.0]
        for step in range(patience + 1):
            stop_if_abandoned()
            theta = problem.dual(now.eta)
            gradient = self._working.block.correlate(theta)
            errors = self._errors(now, theta, gradient, leg)
            going = ~(errors <= 1) & (step < patience)
            if not going.all():
                ended = left[~going]
                batch.x[ended], batch.eta[ended] = now.x[~going], now.eta[~going]
                batch.losses[ended] = now.losses[~going]
                if not going.any():
                    return left[~(errors <= 1)], step
                left, now, theta, gradient = (
                    left[going],
                    now.take(going),
                    theta[going],
                    gradient[going],
                )
                proposals, moves = proposals[going], moves[going]
            if step == 0:
                self._reweight(now.eta[len(left) // 2], shared=patience > 1)
            # Where the gap is first-order in the loss, an iterative engine must aim finer.
            finest = 0.1 * self._effort(now, gradient) if self._tails else 0.1
            accuracy = leg.accuracy * float(np.clip(0.03 * errors[going].min(), 1, 1e4)) * finest
            proposal, _ = self._propose(
                now, theta, gradient, leg._replace(targets=now.targets, accuracy=accuracy)
            )
            proposals = np.concatenate([proposals[:, 1 - _MEMORY :], proposal[:, None]], axis=1)
            moves = np.concatenate(
                [moves[:, 1 - _MEMORY :], ((proposal - now.x) * metric)[:, None]], axis=1
            )
            if not self._advance(now, _mixed(proposals, moves), proposal):
                proposals, moves = proposals[:, :0], moves[:, :0]
        raise AssertionError("The last step ends every point.")

    def _reweight(self, eta: Floats, *, shared: bool) -> None:
        """Model the loss at eta; cautiously, if the model must serve many points or steps."""
        if self._may_run_away and np.ptp(eta - self.problem.offset) > _RUNAWAY:
            require_minimum(self.problem, penalized=False)
            self._may_run_away = False
        self._model = QuadraticModel(self.problem, self.engine, eta, 1e-2 if shared else 1e-6)

    def _propose(
        self, now: _Batch, theta: Floats, gradient: Floats, leg: Leg
    ) -> tuple[Floats, int]:
        return self._model.minimize(self._squares, now.x, now.eta, theta, gradient, leg)

    def _advance(self, now: _Batch, bold: Floats, plain: Floats) -> bool:
        """Move to `bold` where that lowers the objective, else part of the way to `plain`."""
        problem, squares, lams = self.problem, self._squares, plain[:, -1]
        x = bold.copy()
        x[:, :-2], x[:, -1] = np.clip(x[:, :-2], squares.lower, squares.upper), np.abs(x[:, -1])

        def penalty(x: Floats) -> Floats:
            return squares.fixed.value(x[:, :-2]) + lams * squares.penalty.value(x[:, :-2])

        eta, held = self._predictor(x), penalty(now.x)
        losses, before = problem.mean_loss(eta), now.losses + held
        failed = ~(losses + penalty(x) <= before + 1e-13 * (np.abs(before) + problem.loss_unit))
        if failed.any():
            start, ahead = now.eta[failed], self._predictor(plain[failed]) - now.eta[failed]
            share = self._line_search(start, ahead, (penalty(plain) - held)[failed])[:, None]
            x[failed] = plain[failed] + (1 - share) * (now.x[failed] - plain[failed])
            x[failed, -1], eta[failed] = lams[failed], start + share * ahead
            losses[failed] = problem.mean_loss(eta[failed])
        now.x, now.eta, now.losses = x, eta, losses
        return not failed.any()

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

    def _errors(self, now: _Batch, theta: Floats, gradient: Floats, leg: Leg) -> Floats:
        """Return each point's distance from optimality, over what the leg's accuracy allows."""
        problem, squares, coefs, lams = self.problem, self._squares, now.x[:, :-2], now.x[:, -1]
        shrinkage = squares.fixed + squares.penalty.times(lams[:, None])
        unit = problem.loss_unit
        # Round-off in eta reaches the gradient through the curvature, which may be far the larger.
        noise = max(
            1.0, float(self._model.weights.sum()) * self._eta_size * problem.eta_unit / unit
        )
        units, share = problem.gradient_units[self._working.columns], leg.accuracy / unit
        errors = optimality_error(
            shrinkage, squares, coefs, gradient, noise * units, leg.accuracy, unit, self._tails
        )
        if problem.spec.intercept:
            typical = np.maximum((np.abs(gradient) / units).max(axis=1, initial=0.0), 1e-2)
            allowed = np.maximum(0.1 * share * typical, 1e-14 * noise) * unit / problem.eta_unit
            errors = np.maximum(errors, np.abs(theta.sum(axis=1)) / allowed)
        if leg.by_budget:
            over = squares.penalty.value(coefs) - now.targets
            waste = np.where(
                over > 0, over / (1e-10 * now.targets), -over * lams / leg.accuracy * 2
            )
            errors = np.maximum(errors, waste)
        return errors

    def _effort(self, now: _Batch, gradient: Floats) -> float:
        """Return the least g'b of the points, as a share of the null loss."""
        efforts = np.abs(np.einsum("ij,ij->i", gradient, now.x[:, :-2]))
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
