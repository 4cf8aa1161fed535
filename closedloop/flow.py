"""A batch of sets, carried through the loop with every error enclosed."""

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import partial

import numpy as np

from closedloop.arrays import Bools, Floats, Ints
from closedloop.boxes import float_range
from closedloop.branches import Branches, follow, fresh_generators, image
from closedloop.cover import Cover
from closedloop.decisions import Decisions
from closedloop.graph import Graph
from closedloop.method import Budget
from closedloop.rounding import EPS, UNDERFLOW
from closedloop.scenario import Scenario
from closedloop.substep import Substep, substep
from closedloop.zonotope import Corners, ball, diagonal, outward, radius, reduce_order, stacked

_GUESSES = 5
_MOST_SLABS = 32


class Flow:
    """Each set is a zonotope within a box, over all the inputs of the loop's graph.

    The first symbols are the start's, one for each state. `reserved` more follow for Gaussians, as in
    `enclose_forms`, and order reduction leaves all those alone. A set whose enclosure fails is lost: its boxes
    become unbounded, and its zonotope means nothing. Callers silence numpy's warnings.
    """

    def __init__(
        self, scenario: Scenario, start: Corners, budget: Budget, *, order: int, reserved: int = 0, apart: bool = False
    ) -> None:
        """`order` is about how many other symbols to keep for each state.

        With `apart`, a set that straddles a decision in `begin` becomes one set for each branch.
        """
        self.loop, self.budget, self.apart = scenario.loop, budget, apart
        count, self.size = start[0].shape
        self.switches = scenario.property.switches
        self.pieces = np.arange(count)
        """Which of the starts each row is from, in order."""
        self.rarity = np.zeros(count)
        """`Branches.rarity` at the last sample, in terms of the reserved symbols at that time."""
        self.slabs = np.zeros((count, 0, self.size + 2))
        """`Branches.slabs`: what the guards so far say of the first symbols."""
        self.is_cut: Bools = np.zeros(count, bool)
        """Whether a guard cut the set at the last sample."""
        self.weights: Floats = np.ones(count)
        """For the caller: how likely the draws that may lead to each set are, at most."""
        self.reserved = slice(self.size, self.size + reserved)
        self.lost = np.zeros(count, bool)
        self.protected, self._kept = 1 + self.size + reserved, order * self.size
        self.zonotopes = np.zeros((count, self.loop.dynamics.inputs, self.protected))
        self.low, self.high = np.zeros((2, count, self.loop.dynamics.inputs))
        self.low[:, : self.size], self.high[:, : self.size] = start
        middle, radii = ball(*start)
        self.zonotopes[:, : self.size, 0], self.zonotopes[:, : self.size, 1 : 1 + self.size] = middle, diagonal(radii)
        self._growth = np.zeros((2, count, self.size))

        self.noise_rows = slice(self.size + 1, self.size + 1 + len(self.loop.noise_variables))
        self.disturbance_rows = slice(self.noise_rows.stop, self.noise_rows.stop + len(self.loop.disturbance))

    @property
    def corners(self) -> Corners:
        """Of the states."""
        return self._unless_lost(self.low[:, : self.size], self.high[:, : self.size])

    def keep(self, rows: Bools) -> None:
        if not rows.all():
            self.take(np.flatnonzero(rows))

    def take(self, rows: Ints) -> None:
        self.pieces, self.lost, self.rarity = self.pieces[rows], self.lost[rows], self.rarity[rows]
        self.zonotopes, self.low, self.high = self.zonotopes[rows], self.low[rows], self.high[rows]
        self._growth, self.slabs, self.is_cut = self._growth[:, rows], self.slabs[rows], self.is_cut[rows]
        self.weights = self.weights[rows]

    def reshape(self, rows: Ints, zonotopes: Floats, slabs: Floats) -> None:
        """Between steps, describe the states of some sets by other symbols. The corners are the caller's to move."""
        order = np.arange(len(self.pieces))
        order[rows] = len(order) + np.arange(len(rows))
        self.slabs = stacked([self.slabs, slabs])[order]
        self.zonotopes = stacked([self.zonotopes, zonotopes])[order]
        used = self.zonotopes.any(axis=(0, 1)) | (np.arange(self.zonotopes.shape[2]) < self.protected)
        self.zonotopes = self.zonotopes.compress(used, axis=2)

    def instant(self, time: Fraction) -> Cover:
        states = self.zonotopes[:, : self.size]
        return Cover.of(self.corners, time, time, states.view)

    def assign(self, rows: slice, low: Floats, high: Floats) -> None:
        """Give inputs new values, anywhere between the corners."""
        self.low[:, rows], self.high[:, rows] = low, high
        self.zonotopes[:, rows] = 0
        self.zonotopes[:, rows, 0], radii = ball(self.low[:, rows], self.high[:, rows])
        self.widen(rows, radii)

    def widen(self, rows: slice, radii: Floats) -> None:
        """Add a box to the zonotopes. The corners are the caller's to move."""
        if radii.any():
            self._append(rows, diagonal(radii))

    def shift(self, low: Floats, high: Floats) -> None:
        """Add anything between the corners to the states."""
        rows, moved = slice(0, self.size), (low != 0) | (high != 0)
        if moved.any():
            middle, radii = ball(low, high)
            self.zonotopes[:, rows, 0] += middle
            self.widen(rows, radii * (1 + EPS) + 2 * EPS * np.abs(self.zonotopes[:, rows, 0]))
            least, most = outward(self.low[:, rows] + low, self.high[:, rows] + high)
            np.copyto(self.low[:, rows], least, where=moved)
            np.copyto(self.high[:, rows], most, where=moved)

    def begin(self, time: Fraction, disturbance: Corners) -> None:
        """Start a step or a period: a map takes its step, and a controller its sample. Assign the noise first."""
        self.budget.check()
        # Substeps move the clock's row and not its corners, and a set that misses its corners counts as empty.
        self.zonotopes[:, self.size] = 0
        if self.loop.uses_time:
            self.assign(slice(self.size, self.size + 1), *np.array(float_range(time, time)))
        self.assign(self.disturbance_rows, *disturbance)
        if not self.loop.continuous:
            self._apply(self.loop.dynamics, slice(0, self.size))
        elif self.loop.sampler:
            self._apply(self.loop.sampler, slice(self.loop.sampler.inputs, None))
        self.zonotopes[:, self.disturbance_rows] = 0

    def remember(self) -> None:
        """End a whole period: the controller's own states take their next values."""
        axes, rows = list(self.loop.memory), list(self.loop.memory.values())
        if axes:
            self.zonotopes = self.zonotopes.copy()  # a cover may still refer to the old ones
            for array in (self.zonotopes, self.low, self.high):
                array[:, axes] = array[:, rows]

    def stretches(self, start: Fraction, end: Fraction, longest: Fraction) -> Iterator[tuple[Fraction, Fraction]]:
        """Cut a time into substeps that end wherever a `during` does."""
        for stop in (*(switch for switch in self.switches if start < switch < end), end):
            count = math.ceil((stop - start) / longest)
            length = (stop - start) / count
            for _ in range(count):
                yield start, (start := start + length)

    def attempt(self, start: Fraction, end: Fraction) -> Substep:
        """A `rate` plant's substep, which `accept` makes final."""
        size, length = self.size, float(end - start)
        self.zonotopes[:, size] = 0
        self.zonotopes[:, size, 0] = float(start)
        box = self.low.copy(), self.high.copy()
        box[0][:, size], box[1][:, size] = float_range(start, end)
        self._guess(box, slice(None), 0.25)
        step = substep(self.loop, self.zonotopes, (self.low, self.high), box, length, self.budget.check)
        self._measure(step)
        for tries in range(_GUESSES):
            again = np.flatnonzero(~step.valid & ~self.lost & (self._growth.sum(axis=(0, 2)) < 1e100))
            if not len(again):
                break
            self._guess(box, again, 0.15 * 2**tries)
            corners, guess = (self.low[again], self.high[again]), (box[0][again], box[1][again])
            retry = substep(self.loop, self.zonotopes[again], corners, guess, length, self.budget.check)
            for whole, part in zip(step, retry, strict=True):
                whole[again] = part
            self._measure(step)
        return step

    def cover(self, step: Substep, start: Fraction, end: Fraction) -> Cover:
        """Of an attempted substep."""
        chords = partial(_chords, self.zonotopes[:, : self.size], step.zonotopes[:, : self.size], step.bulge)
        corners = self._unless_lost(step.tube_low, step.tube_high, ~step.valid)
        return Cover.of(corners, start, end, chords, clock=step.zonotopes.shape[2])

    def accept(self, step: Substep) -> None:
        self.zonotopes, self.low, self.high = step.zonotopes, step.low, step.high
        self._lose(~step.valid)
        self._reduce()

    def _guess(self, box: Corners, rows: slice | np.ndarray, margin: float) -> None:
        """The sets' boxes, grown as in the last attempt and a little more."""
        low, high, (down, up) = self.low[rows, : self.size], self.high[rows, : self.size], self._growth[:, rows]
        spare = margin * (down + up) + 0.004 * margin * (high - low) + 1e-12 * (np.abs(low) + 1e-3)
        box[0][rows, : self.size], box[1][rows, : self.size] = low - down - spare, high + up + spare

    def _measure(self, step: Substep) -> None:
        self._growth = np.array([self.low[:, : self.size] - step.tube_low, step.tube_high - self.high[:, : self.size]])

    def _apply(self, graph: Graph, rows: slice) -> None:
        inputs = self.zonotopes[:, : graph.inputs]
        within = self.low[:, : graph.inputs], self.high[:, : graph.inputs]
        if self.apart and (decisions := Decisions.of(graph)).nodes:
            branches = follow(decisions, inputs, within, self.slabs, self.reserved, self.budget.check)
            self._become(branches, graph.inputs, rows)
        else:
            forms, known = image(graph, inputs, within, self.reserved, self.budget.check), inputs.shape[2] - 1
            self.zonotopes[:, rows, 0], self.zonotopes[:, rows, 1:] = forms.centre, forms.slopes[..., :known]
            self.low[:, rows], self.high[:, rows] = forms.lower, forms.upper
            self._append(rows, fresh_generators(forms, known))
        sizes = radius(self.zonotopes[:, rows]) + self.high[:, rows] - self.low[:, rows]
        self._lose(~np.all(sizes < 1e100, axis=1))
        self._reduce()

    def _become(self, branches: Branches, inputs: int, rows: slice) -> None:
        """Replace the sets by their branches, whose outputs go to `rows`."""
        self.take(branches.parents)
        used = radius(branches.slabs) > 0
        self.rarity, self.is_cut = branches.rarity, used[:, self.slabs.shape[1] :].sum(axis=1) > 0
        newest = np.argsort(used, axis=1, kind="stable")[:, ::-1][:, : min(used.sum(axis=1).max(), _MOST_SLABS)]
        self.slabs = np.take_along_axis(branches.slabs, newest[:, ::-1, None], axis=1)
        places = np.arange(self.low.shape[1])
        places[rows] = np.arange(inputs, branches.low.shape[1])
        # A guard speaks of the disturbances at this instant alone.
        free = self.low[:, self.disturbance_rows], self.high[:, self.disturbance_rows]
        self.zonotopes, self.low, self.high = (a[:, places] for a in (branches.zonotopes, branches.low, branches.high))
        self.low[:, self.disturbance_rows], self.high[:, self.disturbance_rows] = free
        self.widen(slice(None), branches.slack[:, places])

    def _append(self, rows: slice, generators: Floats) -> None:
        columns = np.zeros((*self.zonotopes.shape[:2], generators.shape[2]))
        columns[:, rows] = generators
        self.zonotopes = np.concatenate([self.zonotopes, columns], axis=2)

    def _reduce(self) -> None:
        if self.zonotopes.shape[2] > self.protected + 1.3 * self._kept + 2 * self.zonotopes.shape[1]:
            self.zonotopes = reduce_order(self.zonotopes, self.protected, self._kept)

    def _lose(self, rows: Bools) -> None:
        if rows.any():
            self.lost = self.lost | rows
            self.zonotopes[rows] = self.low[rows] = self.high[rows] = self._growth[:, rows] = self.slabs[rows] = 0

    def _unless_lost(self, low: Floats, high: Floats, also: Bools | bool = False) -> Corners:
        lost = (self.lost | also)[:, None]
        return np.where(lost, -np.inf, low), np.where(lost, np.inf, high)


def _chords(before: Floats, after: Floats, bulge: Floats) -> Floats:
    """Zonotopes that hold every chord, and what bulges from it. Time is the symbol after theirs."""
    before = np.pad(before, ((0, 0), (0, 0), (0, after.shape[2] - before.shape[2])))
    mean, half = 0.5 * (before + after), 0.5 * (after - before)
    rest = bulge + radius(half[..., 1:]) + 4 * EPS * (radius(before) + radius(after)) + UNDERFLOW
    return np.concatenate([mean, half[..., :1], diagonal(rest * (1 + 4 * EPS))], axis=2)
