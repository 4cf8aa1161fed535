"""Runs of the loop in torch. Unlike a simulation's, they go on to the horizon whatever happens."""

import math
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from closedloop.arrays import Floats
from closedloop.errors import UnsupportedError
from closedloop.method import require_memory
from closedloop.noise import draw
from closedloop.scenario import Scenario
from closedloop.simulate import switching_disturbances
from verifier.learn.interpreter import Bindings, TorchGraph

_SUBSTEPS = 32
"""The fewest in the horizon of a `rate` plant."""
_FAR = 1e6
"""A run that blows up is held here, so that it does not spoil the others' gradient."""


class Trials(NamedTuple):
    """(n, states) starts, and for each run and step the noise variables, the disturbances and the added noise."""

    starts: Tensor
    variables: Tensor
    signals: Tensor
    added: Tensor

    def take(self, rows: Tensor) -> Trials:
        return Trials(*(part[rows].detach() for part in self))

    def join(self, other: Trials) -> Trials:
        return Trials(*map(torch.cat, zip(self, other, strict=True)))


@dataclass(frozen=True, eq=False)
class Rollout:
    times: list[Fraction]
    states: Tensor
    """(times, n, states), from the first instant after the start."""
    inputs: Tensor
    """(steps, n, inputs): what the controller and the reward see at the start of each step."""


class TorchLoop:
    def __init__(self, scenario: Scenario, steps: int | None = None) -> None:
        loop, self.scenario = scenario.loop, scenario
        horizon = scenario.property.horizon
        if not horizon:
            raise UnsupportedError("with a `horizon` of 0 the controller never acts. Give a longer one.")
        self.period = loop.period or horizon / _SUBSTEPS
        self.steps = steps or (scenario.steps if loop.period else _SUBSTEPS)
        self._substeps = math.ceil(_SUBSTEPS * self.period / horizon) if loop.continuous else 1
        self._dynamics = TorchGraph(loop.dynamics)
        self._sampler = loop.sampler and TorchGraph(loop.sampler)

    def check_memory(self, runs: int) -> None:
        """Backpropagation keeps every value of every step."""
        loop = self.scenario.loop
        sizes = [
            sum(16 * runs * node.size + 2000 for node in graph.nodes)
            for graph in (loop.dynamics, loop.sampler)
            if graph
        ]
        needed = self.steps * (sizes[0] * self._substeps * (4 if loop.continuous else 1) + sum(sizes[1:]))
        require_memory(f"training through {self.steps:,} steps", 1.6 * needed, "Shorten `horizon`.", is_asked=False)

    def trials(self, starts: Floats, generator: np.random.Generator, louder: float = 1.0) -> Trials:
        """With the scenario's disturbance made `louder`. Added noise grows less, as the hardest runs find its tails."""
        loop, shape = self.scenario.loop, (len(starts), self.steps)
        draws = {name: values.reshape(shape) for name, values in draw(loop.noise, math.prod(shape), generator).items()}
        variables, added = np.zeros((*shape, len(loop.noise_variables))), np.zeros((*shape, len(loop.states)))
        for name, values in draws.items():
            if name in loop.states:
                added[..., loop.states.index(name)] = values + 0.4 * (louder - 1) * (values - values.mean())
            else:
                variables[..., loop.noise_variables.index(name)] = values
        signal = switching_disturbances(self.scenario, len(starts), generator)
        signals = np.stack([signal().copy() for _ in range(self.steps)], axis=1)
        return Trials(*map(torch.tensor, (starts, variables, self.louder(signals, louder), added)))

    def louder(self, signals: Floats, factor: float) -> Floats:
        return signals + (factor - 1) * (signals - np.mean(self.scenario.loop.disturbance_box, axis=0))

    def run(self, trials: Trials, bindings: Bindings | None = None, steps: int | None = None) -> Rollout:
        state, times, states, inputs = trials.starts, [], [], []
        parts = zip(trials.variables.unbind(1), trials.signals.unbind(1), trials.added.unbind(1), strict=True)
        for index, (variables, signals, added) in enumerate(islice(parts, steps)):
            time, rest = index * self.period, torch.cat([variables, signals], dim=1)
            inputs.append(_join(state, time, rest))
            if self._sampler:
                rest = torch.cat([rest, self._sampler(inputs[-1], bindings)], dim=1)
            length = min(self.period, self.scenario.property.horizon - time) / self._substeps
            for substep in range(self._substeps):
                if self.scenario.loop.continuous:
                    state = self._runge_kutta(state, time, length, rest, bindings)
                else:
                    state = self._dynamics(inputs[-1], bindings)
                if substep == self._substeps - 1 and length * self._substeps == self.period:
                    state = self._remembered(state, rest) + added
                state, time = state.nan_to_num(_FAR).clamp(-_FAR, _FAR), time + length
                times.append(time)
                states.append(state)
        return Rollout(times, torch.stack(states), torch.stack(inputs))

    def _remembered(self, state: Tensor, rest: Tensor) -> Tensor:
        """With the controller's own states at their next values."""
        memory, size = self.scenario.loop.memory, state.shape[1]
        if not memory:
            return state
        return _join(state, Fraction(0), rest)[:, [memory.get(axis, axis) for axis in range(size)]]

    def _runge_kutta(
        self, state: Tensor, time: Fraction, length: Fraction, rest: Tensor, bindings: Bindings | None
    ) -> Tensor:
        slopes = [torch.zeros_like(state)]
        for offset in (0 * length, length / 2, length / 2, length):
            slopes.append(self._dynamics(_join(state + float(offset) * slopes[-1], time + offset, rest), bindings))
        return state + float(length) / 6 * (slopes[1] + 2 * (slopes[2] + slopes[3]) + slopes[4])


def _join(state: Tensor, time: Fraction, rest: Tensor) -> Tensor:
    return torch.cat([state, state.new_full((len(state), 1), float(time)), rest], dim=1)
