"""One step back in time, from bounds on the cells to bounds on any boxes: the worst choice, of a sum over pieces."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from abstraction.grid import taylor
from abstraction.grid.image import Bounds, Image
from abstraction.grid.lattice import Lattice
from abstraction.grid.motion import Motion
from abstraction.grid.scheme import KEPT_BYTES, Scheme
from abstraction.grid.tree import Tree
from abstraction.grid.values import Payoff, Values, endings
from closedloop.arrays import Floats, Ints
from closedloop.boxes import Boxes
from closedloop.cover import may_end
from closedloop.method import Budget
from closedloop.rounding import EPS


class _Placed(NamedTuple):
    """The images of a run of boxes, under every branch."""

    owners: Ints | None
    """Of the rows below, unless each box has one."""
    first: Any
    second: taylor.Spots | None
    endings: np.ndarray | None
    reward: Image | None
    tube: Bounds | None
    """Of a `rate` plant whose sets move, so that its endings differ from step to step."""


class Field(NamedTuple):
    """What all boxes share of the expectation."""

    first: Bounds
    second: Floats | None


class Stepper:
    """For boxes whose means lie within `means`. The smaller that box, the finer the lattice."""

    def __init__(self, scheme: Scheme, payoff: Payoff, means: Bounds, budget: Budget) -> None:
        self.scheme, self.payoff, self.budget = scheme, payoff, budget
        problem, (edges, spreads, _) = scheme.problem, scheme.cells.unrolled
        tail = problem.tail if any(spread.std for spread in problem.spreads) else 0.0
        self._first = (Tree if scheme.shares_sweeps else Lattice)(scheme.plan(means), edges, tail)
        self._second = (
            taylor.Taylor(edges, spreads, problem.continuous, means, tail) if scheme.is_second_order else None
        )
        self._kept: dict[tuple[Boxes, int], _Placed] = {}
        self._room = 0.0 if problem.steps_differ else KEPT_BYTES

    def expect(self, values: Values) -> Field:
        values = self.scheme.cells.unrolled.values(values)
        first = self._first.expect((values.lower, values.upper), self.budget)
        if self._second is None or values.planes is None:
            return Field(first, None)
        return Field(first, self._second.expect(values.planes, self.budget))

    def bound(self, field: Field, boxes: Boxes, step: int, *, keep: bool = False) -> Iterator[tuple[slice, Values]]:
        """Flat bounds on the value of taking the step, for slices of the boxes' first dimension."""
        keep = keep and not self.scheme.problem.is_cut_short(step)
        for rows, slab in boxes.slabs(self.scheme.chunk):
            self.budget.check()
            placed = self._kept.get((boxes, rows.start)) if keep else None
            if placed is None:
                placed = self._place(slab, step, not keep)
                if keep and self._room > 0:
                    self._kept[boxes, rows.start] = placed
                    count = self.scheme.branches.count
                    images = math.prod(slab.shape) * count if placed.owners is None else len(placed.owners)
                    self._room -= self.scheme.image_bytes * images / count
            elif placed.tube:
                placed = placed._replace(endings=self._endings(placed, placed.tube, slab, step))
            yield rows, self._combine(self._look_up(field, placed, step))

    def _place(self, boxes: Boxes, step: int, once: bool) -> _Placed:
        scheme = self.scheme
        motion = Motion.of(scheme.problem, scheme.branches, boxes, step, self.budget)
        image = motion.image(affine=scheme.is_second_order, substeps=scheme.substeps)
        reward = motion.reward(affine=scheme.is_second_order) if self.payoff.gain else None
        if reward and reward.affine:  # the views would keep all the forms alive
            reward = reward._replace(affine=type(reward.affine)(*(part.copy() for part in reward.affine)))
        return _Placed(
            image.owners if len(image.owners) > len(motion.picks) else None,
            self._first.locate(image.low, image.high, once),
            self._second.locate(image) if self._second and image.affine else None,
            endings(image.fates, np.ones(1, bool)) if image.fates else None,
            reward,
            image.tube if scheme.problem.scenario.property.uses_time else None,
        )

    def _endings(self, placed: _Placed, tube: Bounds, boxes: Boxes, step: int) -> np.ndarray:
        """For images that were kept from another step. Only the boxes that pass near a set take this step anew."""
        scheme, problem = self.scheme, self.scheme.problem
        motion = Motion.of(problem, scheme.branches, boxes, step, self.budget)
        owners = np.arange(len(motion.picks)) if placed.owners is None else placed.owners
        near = (
            np.bincount(
                owners, may_end(problem.scenario.property, tube, problem.instant(step), problem.instant(step + 1))
            )
            > 0
        )
        return endings(motion.fates(near, scheme.substeps), np.ones(1, bool))[owners]

    def _look_up(self, field: Field, placed: _Placed, step: int) -> Values:
        values = Values(*self._first.extremes(field.first, placed.first, self.budget))
        if self._second and placed.second and field.second is not None:
            values = self._second.improve(field.second, placed.second, values, self.budget)
        if placed.endings is not None:
            if self.scheme.problem.is_cut_short(step):
                values = Values.filled(values.lower.shape, self.payoff.final, self.payoff.final, self.scheme.slopes)
            self.payoff.settle(values, placed.endings)
        if placed.owners is not None:
            values = values.joined(placed.owners)
        if placed.reward:
            _earn(values, placed.reward, self.payoff.gain)
        return values

    def _combine(self, values: Values) -> Values:
        """Sum over the pieces first, as the disturbance is chosen before the noise is known."""
        branches = self.scheme.branches
        if branches.count == 1 and not branches.lost:
            return values
        lower, upper = (side.reshape(*branches.shape, -1) for side in (values.lower, values.upper))
        planes, most, rounding = values.planes, branches.masses[1], (branches.shape[1] + 8) * EPS
        if branches.shape[1] > 1 or branches.lost:
            lower, upper = branches.average(lower, upper)
        else:
            lower, upper = lower[:, 0], upper[:, 0]
        lower = lower[: branches.covers].min(axis=0) if self.payoff.gain else lower.max(axis=0)
        upper = upper[: branches.covers].max(axis=0)
        if planes is not None:
            parts = planes.reshape(2, -1, branches.count, len(lower))
            planes = np.einsum("stpn,sp->stn", parts, branches.masses)
            error = rounding * np.einsum("stpn,p->sn", np.abs(parts), most) + 1e-250
            planes[0, 0] -= error[0]
            planes[1, 0] += error[1] + branches.lost * (1 + rounding)
            tilt = np.abs(planes[:, 1:]).sum(axis=1) + 2 * error
            lower, upper = np.maximum(lower, planes[0, 0] - tilt[0]), np.minimum(upper, planes[1, 0] + tilt[1])
        return Values(lower, upper, planes)


def _earn(values: Values, reward: Image, gain: float) -> None:
    """Add the step's reward. The true value stays in [0, 1], so the rounding errors are absolute."""
    low, high = np.clip(gain * reward.low[:, 0], -1, 1), np.clip(gain * reward.high[:, 0], -1, 1)
    np.clip(values.lower + low - 4 * EPS, 0, 1, out=values.lower)
    np.clip(values.upper + high + 4 * EPS, 0, 1, out=values.upper)
    if values.planes is not None and (form := reward.affine):
        usable = gain * form.remainder[:, 0] < 0.5 * (high - low)
        centre, error = gain * form.centre[:, 0], gain * form.remainder[:, 0]
        rounding = 8 * EPS * (np.abs(values.planes).sum(axis=1) + 2 + gain * np.abs(form.slopes[:, 0]).sum(axis=1))
        values.planes[0, 0] += np.where(usable, centre - error, low) - rounding[0]
        values.planes[1, 0] += np.where(usable, centre + error, high) + rounding[1]
        values.planes[:, 1:] += np.where(usable, gain * form.slopes[:, 0].T, 0.0)
