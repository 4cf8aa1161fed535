"""Random noise in a flow.

Gaussian noise lives in the flow's reserved symbols, which are exact zero-mean Gaussians with a covariance from
(floor/reach)²·I to I/reach². Enclosures hold while each of these, and each value's Gaussian part, stays within `reach`
deviations, and the chance that one does not is charged to the risk. Their effect on the state stays linear, so that a
face's mass is known. The sets of one start share the symbols.

A few discrete variables are followed value by value, with weights. Other bounded noise counts as a disturbance.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from statistics import NormalDist

import numpy as np

from closedloop.arrays import Floats
from closedloop.branches import MOST_ENCLOSURES
from closedloop.decisions import Decisions
from closedloop.enclose import count_ranges
from closedloop.flow import Flow
from closedloop.graph import Graph
from closedloop.noise import Discrete, Gaussian, Noise, Uniform
from closedloop.rounding import EPS, UNDERFLOW, tail_bounds
from closedloop.scenario import Loop, Scenario
from closedloop.sets import Inequality
from closedloop.zonotope import outward, radius

_MOST_OUTCOMES = 16


def parts_of(noise: Mapping[str, Noise], names: Sequence[str]) -> tuple[Floats, Floats, Floats]:
    """The corners of the bounded noise, and the (names, draws) factor of the Gaussian noise."""
    (low, high), axes = np.zeros((2, len(names))), np.eye(len(names))
    columns = [np.zeros((len(names), 0))]
    for name, source in noise.items():
        row = names.index(name)
        if isinstance(source, Gaussian):
            columns += [source.std * axes[:, [row]]] if source.std else []
        elif isinstance(source, Uniform | Discrete):
            low[row], high[row] = source.ends
        elif name == source.names[0]:
            columns.append(axes[:, [names.index(other) for other in source.names]] @ source.factor)
    return low, high, np.hstack(columns)


def _outcomes(loop: Loop) -> list[tuple[int, Discrete]]:
    """The noise variables that are followed value by value, with their places."""
    chosen, count = [], 1
    for place, name in enumerate(loop.noise_variables):
        if isinstance(source := loop.noise[name], Discrete) and count * len(source.values) <= _MOST_OUTCOMES:
            chosen.append((place, source))
            count *= len(source.values)
    return chosen


def _sampled(loop: Loop) -> Graph | None:
    """What a step or period applies to the sets themselves."""
    return loop.sampler if loop.continuous else loop.dynamics


def can_branch(loop: Loop) -> bool:
    graph = _sampled(loop)
    return bool(_outcomes(loop) or (graph and Decisions.of(graph).nodes))


def seam_events(region: Inequality) -> int:
    """The tails that the mass of an inequality rests on, which it charges itself."""
    return 2 * MOST_ENCLOSURES * count_ranges(Decisions.of(region.graph).graph) if region.graph.wraps else 0


class Randomness:
    def __init__(self, scenario: Scenario, branches: int) -> None:
        """`branches` is about how many sets a start may have."""
        loop, steps = scenario.loop, scenario.steps + 1
        self._size, self._outcomes = len(loop.states), _outcomes(loop) if branches > 1 else []
        self._low, self._high, factor = parts_of(loop.noise, [*loop.states, *loop.noise_variables])
        first = parts_of(scenario.initial.noise, loop.states)[2]
        self.symbols = self._size + factor.shape[1] if factor.size or first.size else 0
        self.columns = slice(1 + self._size, 1 + self._size + self.symbols)

        # A step bounds each new draw, each symbol after compression, some values of the graph, and each state.
        graph = _sampled(loop)
        graph = Decisions.of(graph).graph if graph and branches > 1 else graph
        values = self.symbols + 2 * self._size + (count_ranges(graph) if graph else 0)
        events = 2 * values * (MOST_ENCLOSURES if branches > 1 else 1)
        seams = sum(seam_events(part) for part in scenario.property.parts() if isinstance(part, Inequality))
        limit = scenario.property.max_risk or 1e-8
        self.affordable, negligible = 0.5 * limit / steps, min(0.05 * limit, 1e-4) / steps
        """What a step may charge for a branch that is not followed."""
        self.reach = -NormalDist().inv_cdf(max(negligible / ((events + seams) * branches), 1e-150))
        self.tail = events * tail_bounds(self.reach)[1] if self.symbols else 0.0
        """Charged for each set at each step, and at the start."""
        self._factor, self._first = factor * self.reach, first * self.reach
        self._skew = 64 * self.symbols**2 * EPS
        self.floor = max(1 - 2 * steps * self._skew, 0)

    def scatter(self, flow: Flow) -> None:
        """Add the Gaussian part of a random start."""
        self._add(flow, slice(0, self._size), self._first, self.columns.start)
        self._tighten(flow)

    def draw(self, flow: Flow) -> None:
        """Give the noise variables their values for a step."""
        rows, count = flow.noise_rows, len(flow.pieces)
        if rows.stop == rows.start:
            return
        low, high = self._low[self._size :], self._high[self._size :]
        if self._outcomes:
            places, sources = zip(*self._outcomes, strict=True)
            values = np.array(list(product(*(source.values for source in sources))))
            chances = np.prod(list(product(*(np.divide(s.weights, math.fsum(s.weights)) for s in sources))), axis=1)
            drawn = np.all(list(product(*(s.weights for s in sources))), axis=1)  # a chance may underflow
            values, chances = values[drawn], chances[drawn] * (1 + 4 * (len(sources) + 1) * EPS)
            flow.take(np.arange(count).repeat(len(values)))
            flow.weights = np.minimum(flow.weights * np.tile(chances, count) + UNDERFLOW, 1)
            low, high = np.tile([low, high], (len(flow.pieces), 1, 1)).swapaxes(0, 1)
            low[:, places] = high[:, places] = np.tile(values, (count, 1))
        flow.assign(rows, low, high)
        self._add(flow, rows, self._factor[self._size :], self.columns.start + self._size)

    def land(self, flow: Flow) -> Floats | None:
        """Add the noise that is named after states, and fold the step's draws into one symbol for each state.

        Returns the matrices that make each set's new symbols of the old ones, if those change.
        """
        size, states = self._size, slice(0, self._size)
        flow.shift(self._low[:size], self._high[:size])
        mixing = None
        if self._factor.size:
            self._add(flow, states, self._factor[:size], self.columns.start + size)
            mixing = self._compress(flow)
        self._tighten(flow)
        return mixing

    def split(self, slopes: Floats) -> tuple[Floats, Floats, Floats]:
        """Bounds below and above `reach` deviations of the Gaussian part, and one above the radius of the rest."""
        start, stop = self.columns.start - 1, self.columns.stop - 1
        spread, rounding = np.linalg.norm(slopes[..., start:stop], axis=-1), (self.symbols + 4) * EPS
        rest = (radius(slopes[..., :start]) + radius(slopes[..., stop:])) * (1 + 2 * EPS)
        return np.maximum(spread * self.floor * (1 - rounding) - 1e-150, 0), spread * (1 + rounding) + 1e-150, rest

    def _compress(self, flow: Flow) -> Floats:
        size, states = self._size, slice(0, self._size)
        old = np.nan_to_num(flow.zonotopes[:, states, self.columns])
        _, firsts, owners = np.unique(flow.pieces, return_index=True, return_inverse=True)
        shared = np.add.reduceat(old * flow.weights[:, None, None], firsts)
        basis = np.linalg.svd(shared / (radius(shared)[..., None] + UNDERFLOW), full_matrices=False)[2]
        # The new symbols are basis @ (old symbols) / (1 + skew), which keeps their covariance within its bounds.
        is_skewed = ~(radius(basis @ basis.mT - np.eye(size)).max(axis=1) <= 0.5 * self._skew)
        basis[is_skewed] = np.eye(size, self.symbols)
        basis = basis[owners]
        new = old @ basis.mT
        rounding = 4 * (self.symbols + 8) * EPS * (radius(old) + self.symbols * radius(new))
        flow.zonotopes[:, :, self.columns] = 0
        flow.zonotopes[:, states, 1 + size : 1 + 2 * size] = new * (1 + self._skew)
        flow.widen(states, radius(old - new @ basis) + rounding)
        return basis / (1 + self._skew)

    def _tighten(self, flow: Flow) -> None:
        if self.symbols:
            states = slice(0, self._size)
            _, spread, rest = self.split(flow.zonotopes[:, states, 1:])
            centre, reach = flow.zonotopes[:, states, 0], (spread + rest) * (1 + 2 * EPS)
            least, most = outward(centre - reach, centre + reach)
            flow.low[:, states] = np.fmax(flow.low[:, states], least)
            flow.high[:, states] = np.fmin(flow.high[:, states], most)

    def _add(self, flow: Flow, rows: slice, factor: Floats, column: int) -> None:
        if factor.any():
            block = flow.zonotopes[:, rows, column : column + factor.shape[1]]
            block += factor
            reach = radius(factor) * (1 + 4 * EPS)  # the factor is right to 3 ulp
            flow.widen(rows, (EPS * radius(block) + 4 * EPS * reach) * (reach > 0))
            least, most = outward(flow.low[:, rows] - reach, flow.high[:, rows] + reach)
            np.copyto(flow.low[:, rows], least, where=reach > 0)
            np.copyto(flow.high[:, rows], most, where=reach > 0)
