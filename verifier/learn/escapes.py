"""The penalty on safe cells whose enclosed image enters the unsafe set."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from abstraction.invariant.images import images
from closedloop.arrays import Floats
from closedloop.boxes import Boxes
from closedloop.initial import START
from closedloop.method import Budget
from closedloop.noise import Gaussian, Uniform, support
from verifier.learn.anchors import domain_states
from verifier.learn.distances import distances, linearised
from verifier.learn.interpreter import Bindings
from verifier.learn.rollout import TorchLoop, Trials
from verifier.scenario import Scenario

_POOL, _KEPT, _CELL = 8192, 384, 0.08


class Escapes:
    """An enclosure has no gradient. So it is taken now and then, and between times it moves with one run.

    That run starts at a corner of the cell, and its end is shifted to the image's corner that is nearest to failing.
    """

    def __init__(self, loop: TorchLoop, generator: np.random.Generator) -> None:
        self._loop, self._generator = loop, generator
        self._worst: tuple[Trials, Tensor] | None = None
        self._shift: Tensor | None = None

    def refresh(self, scenario: Scenario, visited: Floats | None, unit: float, budget: Budget) -> None:
        """Find the worst cells, for the loop as it is now, around the `visited` states or all over the domain."""
        loop, question, generator = scenario.loop, scenario.property, self._generator
        if loop.uses_time or question.uses_time:  # a cell is then safe or not only at a given time
            return
        count = _POOL // 32 if loop.continuous else _POOL
        centres = (
            domain_states(scenario, count, generator) if visited is None else generator.choice(visited, count // 4)
        )
        radius = _CELL * np.minimum(unit, centres.std(axis=0))
        radius[list(loop.discrete)] = 0.0
        fates = question.fates(Boxes.between(centres - radius, centres + radius), START)
        centres = centres[np.broadcast_to(~fates.may_fail & ~fates.may_arrive, len(centres))]
        # Unbounded noise is left to the runs.
        noise = {name: Uniform(*ends) if (ends := support(own)) else Gaussian(0.0) for name, own in loop.noise.items()}
        bounded = replace(scenario, loop=replace(loop, noise=noise))
        owners, lower, upper, _ = images(bounded, centres - radius, centres + radius, self._loop.period, budget)
        enclosed = (np.abs(np.hstack([lower, upper])) < 1e6).all(axis=1)
        self._worst = None
        if enclosed.any():
            centres, lower, upper = centres[owners[enclosed]], lower[enclosed], upper[enclosed]
            away = linearised(question, 0.5 * (lower + upper), START)[1][0]
            corners = 0.5 * (lower + upper) - 0.5 * (upper - lower) * np.sign(away.round(6))
            rows = np.argsort(question.judge(corners, START)[1], kind="stable")[:_KEPT]
            starts = centres[rows] - radius * np.sign(away[rows].round(6))
            self._worst = self._loop.trials(starts, generator), torch.tensor(corners[rows])
            self._shift = None

    def depth(self, bindings: Bindings, margin: float) -> Tensor | float:
        """The mean depth by which the images come within `margin` of failing."""
        if not self._worst:
            return 0.0
        trials, corners = self._worst
        ends = self._loop.run(trials, bindings, steps=1).states[-1:]
        if self._shift is None:
            self._shift = corners - ends.detach()
        return (margin - distances(self._loop.scenario.property, ends + self._shift, [START])[0]).relu().mean()
