"""Where boxes go in one step, before the noise that the grid integrates, and what they earn on the way."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from abstraction.grid.branches import MOMENT_ERROR, VARIANCE, Branches
from abstraction.grid.image import Affine, Bounds, Image
from abstraction.grid.problem import Problem
from abstraction.grid.rings import cut
from closedloop.arrays import Bools, Floats, Ints
from closedloop.boxes import Boxes, float_range
from closedloop.decisions import Decisions, enclose_apart, enclose_joined
from closedloop.enclose import enclose, enclose_forms
from closedloop.graph import Graph
from closedloop.method import Budget
from closedloop.rounding import EPS
from closedloop.specification import Fates
from closedloop.zonotope import ball


@dataclass(frozen=True, eq=False)
class Motion:
    """Boxes within the rings, as (n, states) corners, each under the branch that `picks` gives it."""

    problem: Problem
    branches: Branches
    corners: Bounds
    picks: Ints
    step: int
    budget: Budget

    @staticmethod
    def of(problem: Problem, branches: Branches, boxes: Boxes, step: int, budget: Budget) -> Motion:
        """All the boxes under the first branch, then under the second, and so on."""
        low, high = boxes.corners()
        picks = np.repeat(np.arange(branches.count), len(low))
        if branches.count > 1:
            low, high = (np.tile(corner.T, branches.count).T for corner in (low, high))
        return Motion(problem, branches, (low, high), picks, step, budget)

    def image(self, *, affine: bool = False, substeps: int = 4) -> Image:
        """With a row for each way in which the loop's decisions may fall, and for each side of a seam."""
        problem, image = self.problem, self.unwrapped_image(affine=affine, substeps=substeps)
        for axis, values in problem.scenario.loop.discrete.items():  # a flow rounds outward even what stands still
            for end in (image.low, image.high):
                np.clip(end[:, axis], values[0], values[-1], out=end[:, axis], where=np.isfinite(end[:, axis]))
        if form := image.affine:
            image = image._replace(affine=form.without_jitter(image.owners))
        return image.wrapped(problem.rings) if problem.rings else image

    def unwrapped_image(self, *, affine: bool = False, substeps: int = 4) -> Image:
        loop = self.problem.scenario.loop
        image = self._flow(substeps, affine) if loop.continuous else self._enclose(loop.dynamics, affine, apart=True)
        return replace(self, picks=self.picks[image.owners])._mixed(image)

    def _mixed(self, image: Image) -> Image:
        """With the pieces of noise that are added to the states."""
        mixing = self.problem.noise.mixing[: self.problem.size]
        if not mixing.any():
            return image
        low, high = (self._by_piece(end) for end in self.branches.mixed(mixing))
        moved = mixing.any(axis=1)
        low = np.where(moved, np.nextafter(image.low + low, -np.inf), image.low)
        high = np.where(moved, np.nextafter(image.high + high, np.inf), image.high)
        if form := image.affine:
            centre, jitter, error = map(self._by_piece, self.branches.mixed_forms(mixing))
            if image.fates and self.problem.scenario.loop.reward:
                # A source that may end the run on the way has no mean of 0 among the runs that go on. A risk can
                # ignore that, as its endings are worth the least or the most that there is.
                felt = self.problem.noise.mixing[self.problem.size :].any(axis=0)
                error, jitter = error + np.abs(jitter * felt).sum(axis=2) * (1 + 1e-12), jitter * ~felt
            sizes = np.abs(form.centre) + np.abs(centre) + np.abs(form.jitter).sum(axis=2)
            remainder = form.remainder + error + 2 * MOMENT_ERROR * np.abs(jitter).sum(axis=2) + 2 * EPS * sizes
            form = form._replace(centre=form.centre + centre, jitter=form.jitter + jitter, remainder=remainder)
        return image._replace(low=low, high=high, affine=form)

    def reward(self, *, affine: bool = False) -> Image:
        """With one row for each box."""
        assert self.problem.scenario.loop.reward is not None
        return self._enclose(self.problem.scenario.loop.reward, affine, apart=False)

    def _by_piece(self, table: Floats) -> Floats:
        return table[self.picks % self.branches.shape[1]]

    def _uncertain(self) -> tuple[Bounds, Bounds]:
        """The corners of the noise variables, and of the disturbances."""
        low, high = self.branches.mixed(self.problem.noise.mixing[self.problem.size :])
        least, most = self.branches.choices[:, self.picks // self.branches.shape[1]]
        return (self._by_piece(low), self._by_piece(high)), (least, most)

    def _flow(self, substeps: int, affine: bool = False) -> Image:
        from closedloop.step import step_boxes  # its kernels are of no use to a map

        problem, (noise, disturbance) = self.problem, self._uncertain()
        times = problem.instant(self.step), problem.instant(self.step + 1)
        owners, low, high, fates, forms, tube = step_boxes(
            problem.scenario,
            *self.corners,
            *times,
            self.budget,
            noise=noise,
            disturbance=disturbance,
            substeps=substeps,
        )
        if not affine:
            return Image(owners, low, high, None, fates, tube)
        slopes, rest = (
            forms[..., 1:-1],
            forms[..., [1 + axis for axis in (*problem.scenario.loop.discrete, problem.size)]],
        )
        variances = self._by_piece(self.branches.pieces[VARIANCE])[owners]
        jitter, remainder = np.zeros((*low.shape, variances.shape[1])), np.abs(rest).sum(axis=2) * (1 + 1e-12)
        form = Affine(forms[..., 0], slopes[..., problem.continuous], jitter, remainder, variances)
        return Image(owners, low, high, form, fates, tube)

    def fates(self, near: Bools, substeps: int) -> Fates:
        """Along the way, for each box of a `rate` plant. Only those that are `near` a set can meet it."""
        corners = self.corners[0][near], self.corners[1][near]
        image, fates = (
            replace(self, corners=corners, picks=self.picks[near])._flow(substeps),
            np.zeros((4, len(near)), bool),
        )
        assert image.fates
        firsts = np.flatnonzero(np.diff(image.owners, prepend=-1))
        for whole, rows, join in zip(fates, image.fates, (np.logical_or, np.logical_and) * 2, strict=True):
            whole[near] = join.reduceat(rows, firsts)
        return Fates(*fates)

    def _enclose(self, graph: Graph, affine: bool, apart: bool) -> Image:
        size, count, time = self.problem.size, len(self.picks), self.problem.instant(self.step)
        times = float_range(time, time)
        uncertain = self._uncertain() if graph.inputs > size + 1 else ()
        low, high = (
            np.vstack([self.corners[end].T, np.full(count, times[end]), *(part[end].T for part in uncertain)]).T
            for end in (0, 1)
        )
        owners, decisions, check = np.arange(count), Decisions.of(graph), self.budget.check
        if not affine:
            if apart:
                return Image(*enclose_apart(graph, low, high, check))
            return Image(owners, *enclose_joined(graph, low, high, check))
        assert not len(self.problem.ranges)
        if not apart or not decisions.nodes:
            return Image(owners, *self._forms(graph, low, high, graph.outputs))

        def held(rows: Ints, limits: Floats) -> tuple[Graph, Floats, Floats]:
            return decisions.graph, np.hstack([low[rows], limits]), np.hstack([high[rows], limits])

        owners, limits, _, _ = decisions.follow(count, lambda *branch: enclose(*held(*branch), check))
        return Image(owners, *replace(self, picks=self.picks[owners])._forms(*held(owners, limits), graph.outputs))

    def _forms(self, graph: Graph, low: Floats, high: Floats, outputs: int) -> tuple[Floats, Floats, Affine]:
        """Of the graph's first outputs. ξ has an element for each continuous state."""
        problem, states = self.problem, self.problem.continuous
        size, mixing = len(states), problem.noise.mixing[problem.size :]
        variables, symbols = len(mixing), size + mixing.shape[1]
        is_rounded = bool(np.any(low[:, problem.size] < high[:, problem.size]))  # the time
        centre, radii = ball(low, high)
        generators = np.zeros((len(low), graph.inputs, symbols + variables + is_rounded))
        if is_rounded:
            generators[:, problem.size, -1] = radii[:, problem.size]
        rows = problem.size + 1 + np.arange(variables)
        generators[:, states, np.arange(size)] = radii[:, states]
        if variables:
            middle, jitter, error = map(self._by_piece, self.branches.mixed_forms(mixing))
            centre[:, rows], generators[:, rows, size:symbols] = middle, jitter
            generators[:, rows, symbols + np.arange(variables)] = error
        forms = enclose_forms(graph, centre, generators, within=(low, high), check=self.budget.check)
        forms = type(forms)(*(part[:, :outputs] for part in forms))
        shares = np.r_[
            np.zeros(size), np.full(symbols - size, 2 * MOMENT_ERROR), np.ones(forms.slopes.shape[2] - symbols)
        ]
        with np.errstate(all="ignore"):
            remainder = (forms.remainder + np.einsum("ijk,k->ij", np.abs(forms.slopes), shares)) * (1 + 1e-12)
        slopes, jitter = forms.slopes[..., :size], forms.slopes[..., size:symbols]
        variances = self._by_piece(self.branches.pieces[VARIANCE])
        return forms.lower, forms.upper, Affine(forms.centre, slopes, jitter, remainder, variances)


def hull(problem: Problem, boxes: Boxes, steps: tuple[int, int], budget: Budget) -> Bounds:
    """A box that holds the means that follow a list of boxes, in any of a range of steps."""
    low, high = _unwrapped_hull(problem, cut(problem.rings, *boxes.corners())[1:3], steps, budget)
    for axis, ring in problem.rings.items():
        if not ring.low <= low[axis] <= high[axis] < ring.high:
            low[axis], high[axis] = ring.low, ring.high
    for axis, values in problem.scenario.loop.discrete.items():
        low[axis], high[axis] = np.clip([low[axis], high[axis]], values[0], values[-1])
    return low, high


def _unwrapped_hull(problem: Problem, corners: Bounds, steps: tuple[int, int], budget: Budget) -> Bounds:
    loop, size, branches = problem.scenario.loop, problem.size, problem.unsplit
    if loop.continuous:  # not worth a flow of its own
        return np.full(size, -np.inf), np.full(size, np.inf)
    noise_low, noise_high = branches.mixed(problem.noise.mixing)
    noise = noise_low.min(axis=0), noise_high.max(axis=0)
    low, high = (
        np.column_stack([corner, np.tile(np.r_[step, extreme[size:], ends], (len(corner), 1))])
        for corner, step, extreme, ends in zip(corners, steps, noise, problem.ranges.T, strict=True)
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
    pieces = max(int(256 ** (1 / max(len(problem.continuous), 1))), 1)
    ends = zip(problem.domain.low, problem.domain.high, strict=True)
    return problem.boxes([np.linspace(low, high, pieces + 1) for low, high in ends])


@lru_cache(maxsize=4)
def all_means(problem: Problem) -> Bounds:
    """A box that holds every step's mean from anywhere in the domain."""
    return hull(problem, tiles(problem), (0, problem.steps), Budget())
