"""The Hamiltonian H(x, p) = min over the control of max over the disturbance of p·v, as tables on the nodes.

With v = drift + the effects of the input groups, each centred on 0,

    H = Σ_i (drift_i·p_i + spread_i·|p_i|) + Σ over terms of min max p·effect.

`spread` holds the groups that move one state, and a *term* is any other group. Local Lax-Friedrichs dissipates along
axis i at |drift_i| + reach_i, the largest speed there. The tables are in cells per unit of time.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial, reduce

import numpy as np

from closedloop.arrays import Floats
from hj.dynamics import Dynamics, Group
from hj.layout import Layout, Tables


class Hamiltonian:
    """The tables are drift, spread and reach for each state in turn, and then the terms' effects."""

    def __init__(self, dynamics: Dynamics, layout: Layout, backward: bool) -> None:
        self.dynamics, self.layout = dynamics, layout
        self._scale = (-1 if backward else 1) / layout.nodes.spacing
        self._states = frozenset(range(dynamics.size))
        self._uses: list[frozenset[int]] = []
        for state, dependence in enumerate(dynamics.dependences):
            shared = frozenset().union(*(self._axes(group, state) for group in dynamics.groups))
            self._uses += [dependence.uses & self._states, shared, shared]
        self._first: dict[Group, int] = {}
        terms = []
        for group in dynamics.groups:
            leads, answers, _ = group.choices.shape
            if len(group.moves) > 1 or min(leads, answers) > 1:
                self._first[group] = len(self._uses)
                terms.append((len(self._uses), self._bits(group.moves), leads, answers, group.is_affine))
                stored = 1 if group.is_affine else leads * answers
                self._uses += [self._axes(group, state) for state in group.moves] * stored
        self.terms = np.array(terms, np.int64).reshape(-1, 5)
        """Each one's first table, the moved axes as bits, both players' choices, and whether one effect is stored."""
        self.moved_axes = self._bits({state for group in dynamics.groups for state in group.moves})
        self.speed = 0.0
        """The most cells that a front crosses in a unit of time, summed over the axes."""
        self.is_undefined = False
        """Whether the velocity was not finite at some node. It counts as 0 there."""
        self._time: float | None = None

    def _bits(self, states: Iterable[int]) -> int:
        return sum(1 << (state + self.layout.lead) for state in states)

    def _axes(self, group: Group, state: int) -> frozenset[int]:
        return self.dynamics.dependences[state].partners(group.inputs) & self._states

    @property
    def entries(self) -> int:
        return sum(math.prod(self.layout.table_shape(used)) for used in self._uses)

    @cached_property
    def tables(self) -> Tables:
        return Tables(self.layout, self._uses)

    def move_to(self, time: float, check: Callable[[], None]) -> None:
        """Fill the tables for that instant, unless they hold for it already."""
        if self._time is not None and (time == self._time or not self.dynamics.uses_time):
            return
        self._time, size = None, self.dynamics.size
        sample = partial(self._sample, time, self._anchor(time), check)
        drift = dict(sample(dict(enumerate(self._uses[: 3 * size : 3])), None, None))
        spread, reach = ([np.zeros(1, self.layout.dtype)] * size for _ in range(2))
        for group in self.dynamics.groups:
            for state, middle, half in self._fill_group(group, sample):
                drift[state] += middle
                reach[state] = reach[state] + half
                if group not in self._first:
                    spread[state] = spread[state] + (half if len(group.choices) == 1 else -half)
        for state in range(size):
            for kind, table in enumerate((drift[state], spread[state], reach[state])):
                self.tables.views[3 * state + kind][...] = table
        with np.errstate(over="ignore"):
            self.speed = float(reduce(np.add, (np.abs(drift.pop(state)) + reach[state] for state in range(size))).max())
        self._time = time

    def _fill_group(
        self, group: Group, sample: Callable[..., Iterator[tuple[int, np.ndarray]]]
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Store a term's effects. Gives each moved state with the middle of its effects, and half their range."""
        uses = {state: self._axes(group, state) for state in group.moves}
        lowest: dict[int, np.ndarray] = {}
        highest: dict[int, np.ndarray] = {}
        choices = group.choices.reshape(-1, len(group.inputs))
        stored = 0 if group not in self._first else 1 if group.is_affine else len(choices)
        views = self.tables.views[self._first.get(group, 0) :][: stored * len(uses)]
        for index, choice in enumerate(choices):
            for state, effect in sample(uses, group, choice):
                lowest[state] = np.minimum(lowest.get(state, effect), effect)
                highest[state] = np.maximum(highest.get(state, effect), effect)
                if index < stored:
                    views[index * len(uses) + group.moves.index(state)][...] = effect
        for place, state in enumerate(group.moves):
            middle, half = 0.5 * lowest[state] + 0.5 * highest[state], 0.5 * highest[state] - 0.5 * lowest[state]
            for view in views[place :: len(uses)]:
                view -= middle
            yield state, middle, half

    def _sample(
        self,
        time: float,
        anchor: Floats,
        check: Callable[[], None],
        uses: dict[int, frozenset[int]],
        group: Group | None,
        choice: Floats | None,
    ) -> Iterator[tuple[int, np.ndarray]]:
        """The states' velocities or, given a group, what its choice adds to them. Alike states share one pass."""

        def velocities(states: list[int], points: Floats) -> Floats:
            values = self.dynamics.velocity(points, time, group, choice)
            if group:
                values -= self.dynamics.velocity(points, time)
            return values[:, states] * self._scale[states]

        for used in set(uses.values()):
            states = [state for state in uses if uses[state] == used]
            tables = self.layout.nodes.tabulate(partial(velocities, states), used, self.layout.dtype, check, anchor)
            if not np.isfinite(tables).all():
                self.is_undefined = True
                np.nan_to_num(tables, copy=False, posinf=0.0, neginf=0.0)
            yield from zip(states, tables, strict=True)

    def _anchor(self, time: float) -> Floats:
        """A state at which to measure effects that do not depend on it: where the velocity is tamest."""
        domain = self.layout.nodes.domain
        points = np.random.default_rng(0).uniform(domain.low, domain.high, (64, self.dynamics.size))
        sizes = np.abs(self.dynamics.velocity(points, time)).max(axis=1)
        return points[np.where(np.isnan(sizes), np.inf, sizes).argmin()]
