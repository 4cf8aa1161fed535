"""What is chosen for one grid, and what it will cost."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from abstraction.grid import taylor
from abstraction.grid.axes import AxisPlan
from abstraction.grid.branches import Branches
from abstraction.grid.cells import Cells
from abstraction.grid.image import Bounds
from abstraction.grid.motion import all_means
from abstraction.grid.problem import Problem
from abstraction.grid.splitting import split

KEPT_BYTES = 3e9
"""Images are kept from step to step up to this size. The rest are enclosed again."""


@dataclass(frozen=True, eq=False)
class Scheme:
    """All that is chosen for one grid. It follows from the problem and the edges alone."""

    problem: Problem
    cells: Cells

    @cached_property
    def is_second_order(self) -> bool:
        problem = self.problem
        return not len(problem.ranges) and taylor.suits(*self.cells.unrolled[:2], problem.continuous, problem.tail)

    @cached_property
    def branches(self) -> Branches:
        sides, stds = self.cells.sides, np.array([spread.std for spread in self.problem.spreads])
        if self.is_second_order and not self.problem.scenario.loop.continuous:  # a flow has no symbols for the pieces
            noisy = stds > 0
            coarser = 2 * stds[noisy] * taylor.spacing(sides[noisy] / stds[noisy]) / sides[noisy]
            sides = sides * coarser.min()
            sides[noisy] *= coarser / coarser.min()
        return split(self.problem, sides, self.cells.counts)

    @property
    def slopes(self) -> int:
        """How many a cell's planes have."""
        return len(self.problem.continuous) * self.is_second_order

    @property
    def box_cost(self) -> int:
        """About how many enclosures of a map one box's step is worth."""
        return self.branches.count * (8 if self.problem.scenario.loop.continuous else 1)

    @property
    def substeps(self) -> int:
        """Of a `rate` plant's period."""
        return min(max(math.isqrt(max(self.cells.counts)) // 2, 4), 16) * (
            1 if self.problem.scenario.loop.period else 2
        )

    def plan(self, means: Bounds) -> list[AxisPlan]:
        problem = self.problem
        return [
            AxisPlan.of(edges, spread, problem.tail, (float(least), float(most)), len(problem.continuous))
            for edges, spread, least, most in zip(*self.cells.unrolled[:2], *means, strict=True)
        ]

    @cached_property
    def shares_sweeps(self) -> bool:
        """A lattice of sweeps grows too fast with the states, and without noise a wide image costs its area."""
        plans = self.plan(all_means(self.problem))
        noisy = any(plan.spread.scale for plan in plans)
        return not any(plan.smooth for plan in plans) and (len(self.problem.continuous) > 2 or not noisy)

    @property
    def chunk(self) -> int:
        """How many boxes are done together."""
        return max((1 << (20 if self.shares_sweeps else 15 if self.is_second_order else 17)) // self.branches.count, 1)

    @property
    def image_bytes(self) -> float:
        size, sources = self.problem.size, bool(self.problem.noise.sources)
        second = 16 + 24 * size + 8 * size**2 * (1 + sources) if self.is_second_order else 0
        reward = 24 + 24 * size * self.is_second_order if self.problem.scenario.loop.reward else 0
        tube = 16 * size * (self.problem.scenario.loop.continuous and self.problem.scenario.property.uses_time)
        return self.branches.count * (tube + (8 + 4 * size if self.shares_sweeps else 16 * size) + second + reward)

    @property
    def reads(self) -> float:
        """About how many values the sweeps of one step read, counting a chance that is worked out as 30."""
        plans = self.plan(all_means(self.problem))
        entries = math.prod(self.cells.counts) if self.shares_sweeps else math.prod(float(plan.size) for plan in plans)
        return sum((entries + 30.0 * plan.size) * plan.window for plan in plans if not plan.smooth)

    @property
    def memory(self) -> float:
        """About the most bytes that a solve holds at once, with the last grid's result beside it."""
        problem, counts, size = self.problem, self.cells.counts, self.problem.size
        means = all_means(problem)
        plans, cells = self.plan(means), math.prod(count + 2.0 for count in counts)
        copies = 2 if problem.scenario.loop.reward or problem.scenario.property.unbounded else 1
        total = (32 + 24 * copies) * cells + min(self.image_bytes * math.prod(map(float, counts)), KEPT_BYTES)
        slab = max(min(self.chunk, cells), cells / (counts[0] + 2)) * self.branches.count
        total += slab * size * (120 + 16 * (size + 20) * self.is_second_order)
        total += 48 * sum(float(plan.size) * plan.window for plan in plans if plan.smooth)
        if not self.shares_sweeps:
            total += 32 * math.prod(float(plan.size) for plan in plans)
        else:  # each slab's table of chances, which has a part for every axis
            rows = min(math.prod(map(float, counts)) * self.branches.count, 8 * 16.0 * max(counts))
            total += 16 * (size + 1) * rows * max(plan.window for plan in plans)
        edges, spreads, copied = self.cells.unrolled
        if copied:
            total += 16 * (2 + self.slopes) * math.prod(len(axis) + 1.0 for axis in edges)
        if self.is_second_order:
            nodes, terms = taylor.field_size(edges, spreads, problem.continuous, means)
            total += (24 + 24 * copies * (1 + self.slopes)) * cells + 56 * terms * math.prod(map(float, nodes))
            total += 48 * sum(float(count) * plan.window for count, plan in zip(nodes, plans, strict=True))
        return total
