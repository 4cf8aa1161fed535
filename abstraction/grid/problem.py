"""A scenario as the grid sees it: a map, Gaussian noise added to it, and a bounded domain."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from abstraction.grid.axes import AxisPlan
from abstraction.grid.lattice import Bounds
from closedloop.boxes import Boxes
from closedloop.enclose import enclose
from closedloop.errors import UnsupportedError
from closedloop.method import Budget
from closedloop.noise import Gaussian
from closedloop.scenario import Scenario
from closedloop.sets import Box

MAX_STATES = 12


@dataclass(frozen=True, eq=False)
class Problem:
    scenario: Scenario
    domain: Box
    stds: tuple[float, ...]
    outside: tuple[float, float] = (0.0, 1.0)
    """The lower and upper risk of a run that is undecided outside the domain."""

    @staticmethod
    def of(scenario: Scenario) -> "Problem":
        """Raises `UnsupportedError` if the grid cannot take the scenario."""
        loop, domain = scenario.loop, scenario.domain
        gaussians = {name: noise.std for name, noise in loop.noise.items() if isinstance(noise, Gaussian)}
        if loop.continuous:
            needed = "a `next` plant, and this one is a `rate`"
        elif loop.disturbance:
            needed = "a loop without `disturbance`"
        elif not loop.noise:
            needed = "Gaussian `noise` on one or more states, and this loop has none"
        elif other := [name for name in loop.noise if name not in gaussians or name not in loop.states]:
            needed = f"noise that is Gaussian and named after a state, and `{other[0]}` is not"
        elif len(loop.states) > MAX_STATES:
            needed = f"at most {MAX_STATES} states"
        elif domain is None or not domain.is_bounded:
            raise UnsupportedError("the grid needs a `domain` that bounds every state. Give the scenario one.")
        else:
            return Problem(scenario, domain, tuple(gaussians.get(name, 0.0) for name in loop.states))
        raise UnsupportedError(f"the grid needs {needed}. The simulate method takes any scenario.")

    @property
    def steps(self) -> int:
        return int(self.scenario.property.horizon)

    @property
    def dropped(self) -> float:
        """The noise mass beyond the windows, over a whole run: far below the risk at stake."""
        return min(max(1e-6 * (self.scenario.property.max_risk or 1e-7), 1e-140), 1e-10)

    @property
    def tail(self) -> float:
        """The share of that for one side of one axis in one step."""
        return self.dropped / (4 * len(self.stds) * max(self.steps, 1))

    def images(self, boxes: Boxes, times: tuple[int, int], budget: Budget) -> Iterator[tuple[slice, Bounds]]:
        """Enclosures of the next state before noise, for runs of boxes in row-major order."""
        row = math.prod(boxes.shape[1:])
        early, late = (np.full((1,) * len(boxes.shape), float(time)) for time in times)
        for rows, slab in boxes.slabs():
            low, high = Boxes((*slab.low, early), (*slab.high, late), ()).corners()
            yield (
                slice(rows.start * row, rows.stop * row),
                enclose(self.scenario.loop.dynamics, low, high, budget.check),
            )

    @cached_property
    def means(self) -> Bounds:
        """A box that holds every step's mean from anywhere in the domain."""
        pieces = max(int(256 ** (1 / len(self.stds))), 1)
        tiles = Boxes.grid(
            [np.linspace(*ends, pieces + 1) for ends in zip(self.domain.low, self.domain.high, strict=True)]
        )
        return hull(self.images(tiles, (0, self.steps), Budget()))

    def plan(self, counts: Sequence[int], means: Bounds) -> list[AxisPlan]:
        axes = zip(self.domain.low, self.domain.high, counts, self.stds, *means, strict=True)
        return [
            AxisPlan.of((low, high), count, std, self.tail, (float(least), float(most)), len(counts))
            for low, high, count, std, least, most in axes
        ]

    def memory(self, counts: Sequence[int]) -> float:
        """About the most bytes that a solve holds at once."""
        plans, size = self.plan(counts, self.means), len(counts)
        cells = math.prod(count + 2.0 for count in counts)
        lattice = math.prod(float(plan.size) for plan in plans)
        starts = sum(
            math.prod(
                np.minimum((part.high - part.low) / np.subtract(self.domain.high, self.domain.low), 1) * counts + 3
            )
            for part in self.scenario.initial.parts
        )
        weights = sum(float(plan.size) * plan.window for plan in plans)
        slab = max(cells / (counts[0] + 2), min(cells, 2**17))
        return (72 + 16 * size) * cells + 32 * lattice + (64 + 128 * size) * starts + 32 * weights + 64 * size * slab


def hull(images: Iterator[tuple[slice, Bounds]]) -> Bounds:
    ends = [(low.min(axis=0), high.max(axis=0)) for _, (low, high) in images]
    return np.min([low for low, _ in ends], axis=0), np.max([high for _, high in ends], axis=0)
