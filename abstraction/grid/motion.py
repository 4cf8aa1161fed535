"""Where boxes go in one step, before the noise that the grid integrates, and what they earn on the way."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from abstraction.grid.branches import HIGH, LOW, MEAN, MOMENT_ERROR, RADIUS, VARIANCE, Branches
from abstraction.grid.problem import Problem
from closedloop.arrays import Floats, Ints
from closedloop.boxes import Boxes
from closedloop.enclose import enclose, enclose_forms
from closedloop.graph import Graph
from closedloop.method import Budget
from closedloop.rounding import EPS
from closedloop.specification import Fates

Bounds = tuple[Floats, Floats]
"""Lower, then upper."""


class Affine(NamedTuple):
    """Within `remainder` of centre + slopes·ξ + jitter·ζ, for the place ξ in the box and the sources' ζ."""

    centre: Floats
    slopes: Floats
    jitter: Floats
    remainder: Floats
    variances: Floats
    """Of each ζ. The remainder covers the error in their means and variances."""


class Image(NamedTuple):
    low: Floats
    high: Floats
    affine: Affine | None = None
    fates: Fates | None = None
    """Along the way, for a `rate` plant."""


@dataclass(frozen=True, eq=False)
class Motion:
    """Boxes, as (n, states) corners, each under the branch that `picks` gives it."""

    problem: Problem
    branches: Branches
    corners: Bounds
    picks: Ints
    step: int
    budget: Budget

    @staticmethod
    def of(problem: Problem, branches: Branches, boxes: Boxes, step: int, budget: Budget) -> "Motion":
        """All the boxes under the first branch, then under the second, and so on."""
        low, high = boxes.corners()
        picks = np.repeat(np.arange(branches.count), len(low))
        if branches.count > 1:
            low, high = (np.tile(corner.T, branches.count).T for corner in (low, high))
        return Motion(problem, branches, (low, high), picks, step, budget)

    def image(self, *, affine: bool = False, substeps: int = 4) -> Image:
        problem, size = self.problem, self.problem.size
        if problem.scenario.loop.continuous:
            image = self._flow(substeps)
        else:
            image = self._enclose(problem.scenario.loop.dynamics, affine)
        mixing = problem.noise.mixing[:size]
        if not mixing.any():
            return image
        low, high = (self._by_piece(end) for end in _mix(mixing, self.branches))
        moved = mixing.any(axis=1)
        low = np.where(moved, np.nextafter(image.low + low, -np.inf), image.low)
        high = np.where(moved, np.nextafter(image.high + high, np.inf), image.high)
        if form := image.affine:
            centre, jitter, error = map(self._by_piece, _mix_forms(mixing, self.branches))
            sizes = np.abs(form.centre) + np.abs(centre) + np.abs(form.jitter).sum(axis=2)
            remainder = form.remainder + error + 2 * MOMENT_ERROR * np.abs(jitter).sum(axis=2) + 2 * EPS * sizes
            form = form._replace(centre=form.centre + centre, jitter=form.jitter + jitter, remainder=remainder)
        return Image(low, high, form, image.fates)

    def reward(self, *, affine: bool = False) -> Image:
        assert self.problem.scenario.loop.reward is not None
        return self._enclose(self.problem.scenario.loop.reward, affine)

    def _by_piece(self, table: Floats) -> Floats:
        return table[self.picks % self.branches.shape[1]]

    def _uncertain(self) -> tuple[Bounds, Bounds]:
        """The corners of the noise variables, and of the disturbances."""
        low, high = _mix(self.problem.noise.mixing[self.problem.size :], self.branches)
        least, most = self.branches.choices[:, self.picks // self.branches.shape[1]]
        return (self._by_piece(low), self._by_piece(high)), (least, most)

    def _flow(self, substeps: int) -> Image:
        from closedloop.step import step_boxes  # its kernels are of no use to a map

        problem, (noise, disturbance) = self.problem, self._uncertain()
        times = problem.instant(self.step), problem.instant(self.step + 1)
        low, high, fates = step_boxes(
            problem.scenario,
            *self.corners,
            *times,
            self.budget,
            noise=noise,
            disturbance=disturbance,
            substeps=substeps,
        )
        return Image(low, high, None, fates)

    def _enclose(self, graph: Graph, affine: bool) -> Image:
        size, count, time = self.problem.size, len(self.picks), self.problem.instant(self.step)
        times = np.nextafter(float(time), [-np.inf, np.inf]) if float(time) != time else [float(time)] * 2
        uncertain = self._uncertain() if graph.inputs > size + 1 else ()
        low, high = (
            np.vstack([self.corners[end].T, np.full(count, times[end]), *(part[end].T for part in uncertain)]).T
            for end in (0, 1)
        )
        if not affine:
            return Image(*enclose(graph, low, high, self.budget.check))

        assert not len(self.problem.ranges) and times[0] == times[1]
        mixing = self.problem.noise.mixing[size:]
        variables, symbols = len(mixing), size + mixing.shape[1]
        centre, generators = 0.5 * low + 0.5 * high, np.zeros((count, graph.inputs, symbols + variables))
        states, rows = np.arange(size), np.arange(size + 1, graph.inputs)
        generators[:, states, states] = np.maximum(high - centre, centre - low)[:, :size] * (1 + 2 * EPS)
        if variables:
            middle, jitter, error = map(self._by_piece, _mix_forms(mixing, self.branches))
            centre[:, rows], generators[:, rows, size:symbols] = middle, jitter
            generators[:, rows, symbols + np.arange(variables)] = error
        forms = enclose_forms(graph, centre, generators, within=(low, high), check=self.budget.check)
        shares = np.r_[
            np.zeros(size), np.full(symbols - size, 2 * MOMENT_ERROR), np.ones(forms.slopes.shape[2] - symbols)
        ]
        with np.errstate(all="ignore"):
            remainder = (forms.remainder + np.einsum("ijk,k->ij", np.abs(forms.slopes), shares)) * (1 + 1e-12)
        slopes, jitter = forms.slopes[..., :size], forms.slopes[..., size:symbols]
        variances = self._by_piece(self.branches.pieces[VARIANCE])
        return Image(forms.lower, forms.upper, Affine(forms.centre, slopes, jitter, remainder, variances))


def _rounding(mixing: Floats, branches: Branches) -> Floats:
    """(pieces, rows): the error of `mixing @ sources`. A row that only copies a source has none."""
    copies = ((mixing == 0) | (mixing == 1)).all(axis=1) & (mixing.sum(axis=1) <= 1)
    sizes = np.abs(branches.pieces[MEAN]) + branches.pieces[RADIUS]
    return (mixing.shape[1] + 8) * EPS * (sizes @ np.abs(mixing).T) * ~copies


def _mix(mixing: Floats, branches: Branches) -> Bounds:
    """(pieces, rows) corners of `mixing @ sources`."""
    low, high, error = branches.pieces[LOW], branches.pieces[HIGH], _rounding(mixing, branches)
    rising, falling = np.maximum(mixing, 0).T, np.minimum(mixing, 0).T
    return low @ rising + high @ falling - error, high @ rising + low @ falling + error


def _mix_forms(mixing: Floats, branches: Branches) -> tuple[Floats, Floats, Floats]:
    """The same as a centre, slopes for the sources' ζ, and an error."""
    pieces = branches.pieces
    return pieces[MEAN] @ mixing.T, pieces[RADIUS][:, None] * mixing, _rounding(mixing, branches)


def hull(problem: Problem, boxes: Boxes, steps: tuple[int, int], budget: Budget) -> Bounds:
    """A box that holds the means that follow the boxes, in any of a range of steps."""
    loop, size, branches = problem.scenario.loop, problem.size, problem.unsplit
    if loop.continuous:  # not worth a flow of its own
        return np.full(size, -np.inf), np.full(size, np.inf)
    noise_low, noise_high = _mix(problem.noise.mixing, branches)
    noise = noise_low.min(axis=0), noise_high.max(axis=0)
    low, high = (
        np.column_stack([corner, np.tile(np.r_[step, extreme[size:], ends], (len(corner), 1))])
        for corner, step, extreme, ends in zip(boxes.corners(), steps, noise, problem.ranges.T, strict=True)
    )
    least, most = enclose(loop.dynamics, low, high, budget.check)
    moved = problem.noise.mixing[:size].any(axis=1)
    least, most = least.min(axis=0), most.max(axis=0)
    return (
        np.where(moved, np.nextafter(least + noise[0][:size], -np.inf), least),
        np.where(moved, np.nextafter(most + noise[1][:size], np.inf), most),
    )


def tiles(problem: Problem) -> Boxes:
    """The domain in a few hundred parts."""
    pieces = max(int(256 ** (1 / problem.size)), 1)
    ends = zip(problem.domain.low, problem.domain.high, strict=True)
    return Boxes.grid([np.linspace(low, high, pieces + 1) for low, high in ends])


@lru_cache(maxsize=4)
def all_means(problem: Problem) -> Bounds:
    """A box that holds every step's mean from anywhere in the domain."""
    return hull(problem, tiles(problem), (0, problem.steps), Budget())
