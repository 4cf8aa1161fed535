"""One round of repair: descent on the distance from the anchors plus the penalties."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from closedloop.arrays import Floats
from closedloop.method import Budget, Witness, cells_for_total
from closedloop.simulate import sample_starts
from verifier.learn.anchors import Anchors, domain_points
from verifier.learn.common import CONTROLLER
from verifier.learn.data import Data
from verifier.learn.descent import descend, one_thread
from verifier.learn.distances import distances
from verifier.learn.errand import Errand
from verifier.learn.escapes import Escapes
from verifier.learn.interpreter import Bindings, TorchGraph
from verifier.learn.rollout import Rollout, TorchLoop, Trials
from verifier.learn.weights import Weights
from verifier.scenario import Scenario
from verifier.variants import entries_of, with_files

_FRESH, _HARD, _ANCHORS, _PROBES = 128, 48, 512, 96
_ENDLESS_STEPS = 16
"""The length of a run when the horizon is unbounded. Such runs start all over the domain."""
_REFRESH, _CELLS, _NUDGE = 40, 2e6, 1e-4


@dataclass(frozen=True)
class Stage:
    """What a round asks for. Later ones weigh the penalties more, and want more room."""

    weight: float
    margin: float
    """In units of the least room that a proof needs."""
    louder: float
    """The factor on the disturbance and the added noise. It keeps forks away from the runs that a proof encloses."""

    @staticmethod
    def of(round_: int) -> Stage:
        level = min(round_, 5)
        return Stage(2.0 * 2.0**level, 1.25**level, 1.5 + 0.2 * level)


class Retrainer:
    def __init__(self, scenario: Scenario, data: Data | None, generator: np.random.Generator) -> None:
        self._scenario, self._generator = scenario, generator
        network, question = scenario.networks["controller"], scenario.property
        tensor = entries_of(scenario)["controller"]["network"].get("tensor")
        self._weights = Weights(scenario.files[CONTROLLER], network.graph, tensor)
        self._network = TorchGraph(network.graph)
        self._roams = question.unbounded and not question.reach
        self._loop = TorchLoop(scenario, _ENDLESS_STEPS if self._roams else None)
        self._loop.check_memory(2 * (_FRESH + _HARD))
        self._starts = sample_starts(scenario, 4096, generator)
        if self._roams:
            self._starts = np.vstack([self._starts, domain_points(scenario, 16384)[:, : len(scenario.loop.states)]])

        trials = self._fresh(256, 1.0)
        old = self._loop.run(trials)
        moves = np.linalg.norm(
            np.diff(old.inputs[..., : len(scenario.loop.states)], axis=0, append=old.states[-1:]), axis=2
        )
        self._unit = float(np.quantile(moves[moves < 1e4], 0.75)) if (moves < 1e4).any() else 1.0
        self._unit = self._unit or 0.01 * float(np.abs(self._starts).max()) or 1.0
        self._room = max(0.12 * self._unit, 2 * _cell_diagonal(scenario) if self._roams else 0.0)
        visited = generator.choice(old.inputs.flatten(0, 1).numpy(), 4096)
        self.anchors = Anchors.of_network(scenario, visited) if data is None else Anchors.of_data(scenario, data)
        safe = self._depths(old, 0.0) == 0
        self._errand = None if question.reach or self._roams else Errand.of(trials.starts, old.states[-1], safe)
        self._hard = trials.take(torch.arange(_HARD))
        self._witnesses = trials.take(torch.arange(0))
        self._spread, self._rate = self._calibrate(trials)

    def add_witness(self, witness: Witness) -> None:
        trial = self._loop.trials(witness.states[:1], self._generator)
        if witness.disturbances.size:
            times = float(self._loop.period) * (np.arange(self._loop.steps) + 0.5)
            rows = np.clip(np.searchsorted(witness.times, times) - 1, 0, len(witness.disturbances) - 1)
            trial.signals[0] = torch.tensor(witness.disturbances[rows])
        self._witnesses = self._witnesses.join(trial)

    def round(self, stage: Stage, steps: int, task: str, budget: Budget) -> Scenario:
        """The scenario with the network after `steps` more of descent."""
        margin, escapes = stage.margin * self._room, Escapes(self._loop, self._generator)
        trials, depths, visited = self._hard, torch.zeros(0), self._starts

        def loss(step: int) -> Tensor:
            nonlocal trials, depths, visited
            bindings = self._weights.bindings()
            trials = self._hard.join(self._fresh(_FRESH, stage.louder)).join(self._witnesses)
            trials.signals.requires_grad_()
            runs = self._loop.run(trials, bindings)
            depths = self._depths(runs, margin)
            if step % _REFRESH == 0:
                visited = runs.inputs.detach().flatten(0, 1).numpy()[:, : len(self._scenario.loop.states)]
                escapes.refresh(self._current(), None if self._roams else visited, self._unit, budget)
            penalty = depths.mean() + escapes.depth(bindings, margin) / self._unit
            drift = self._errand.shortfall(runs.states[-1], self._unit) if self._errand else 0.0
            manners = drift + self._roughness(visited, bindings)
            return self._misfit(bindings) + math.sqrt(stage.weight) * manners + stage.weight * penalty

        with one_thread():
            for step in descend(self._weights.change, loss, steps, self._rate):
                budget.report(task, (step + 1) / steps)
                self._keep_hardest(trials, depths.detach(), stage.louder)
        return self._current()

    def _current(self) -> Scenario:
        return with_files(self._scenario, {CONTROLLER: self._weights.to_onnx()})

    def _fresh(self, count: int, louder: float) -> Trials:
        return self._loop.trials(self._generator.choice(self._starts, count), self._generator, louder)

    def _depths(self, runs: Rollout, margin: float) -> Tensor:
        """For each run, how far it comes within `margin` of failing, in typical steps."""
        clearance, to_goal = distances(self._scenario.property, runs.states, runs.times)
        arrived = to_goal <= -margin
        going = arrived.cumsum(dim=0) <= arrived.long()
        depths = (margin - clearance).relu() * going
        total = depths.amax(dim=0) + depths.mean(dim=0)
        if self._scenario.property.reach:
            # A flowpipe sees a set arrive only when all of it is in the goal at once.
            late = (to_goal + margin).relu()
            total = total + late.amin(dim=0) + 0.2 * late[late.detach().mean(dim=1).argmin()]
        return torch.log1p(total / self._unit)  # a run that is far off must not drown the rest

    def _misfit(self, bindings: Bindings) -> Tensor:
        rows = self._generator.integers(len(self.anchors.inputs), size=_ANCHORS)
        outputs = self._network(torch.tensor(self.anchors.inputs[rows]), bindings)
        squares = ((outputs - torch.tensor(self.anchors.outputs[rows])) / self._spread) ** 2
        if self._roams:  # nothing else then keeps the loop from standing still
            return 3 * squares.mean()
        return 0.25 * torch.log1p(4 * squares).mean()  # lets a few outputs change much, which a local fault needs

    def _roughness(self, visited: Floats, bindings: Bindings) -> Tensor:
        """How far a step is from affine near the runs. That is what makes enclosures wide."""
        if self._roams:
            return torch.zeros(())
        centres = self._generator.choice(visited, _PROBES)
        offsets = 0.4 * np.minimum(self._unit, visited.std(axis=0)) * self._generator.standard_normal(centres.shape)
        offsets[:, list(self._scenario.loop.discrete)] = 0.0
        trials = Trials(*(torch.cat([part] * 3) for part in self._hard.take(torch.arange(_PROBES) % _HARD)))
        starts = torch.tensor(np.vstack([centres - offsets, centres, centres + offsets]))
        left, middle, right = self._loop.run(trials._replace(starts=starts), bindings, steps=1).states[-1].chunk(3)
        return 2 * torch.log1p((((left + right - 2 * middle) / self._unit) ** 2).sum(dim=1)).mean()

    def _keep_hardest(self, trials: Trials, depths: Tensor, louder: float) -> None:
        """They are run again, with some of their disturbances pushed to the end that the gradient says is worse."""
        if trials.signals.grad is not None and trials.signals.numel():
            low, high = map(torch.tensor, self._loop.louder(np.array(self._scenario.loop.disturbance_box), louder))
            pushed = trials.signals + 0.25 * (high - low) * trials.signals.grad.sign()
            trials = trials._replace(signals=pushed.clamp(low, high))
        forgotten = torch.tensor(self._generator.random(len(depths)) < 0.05)  # or ever rarer noise would pile up
        self._hard = trials.take(depths.masked_fill(forgotten, -1.0).argsort(descending=True, stable=True)[:_HARD])

    def _calibrate(self, trials: Trials) -> tuple[Tensor, float]:
        """A scale for each output, and a rate at which a step moves the outputs by a small part of that.

        The scale is the output's spread or, for a network that is nearly constant, what it takes to alter a step.
        """
        change, points = self._weights.change, torch.tensor(self._generator.choice(self.anchors.inputs, _ANCHORS))
        with torch.no_grad():
            old, ends = self._network(points), self._loop.run(trials, steps=1).states[-1]
            outputs, states = [], []
            for _ in range(8):
                change.copy_(torch.tensor(self._generator.choice([-_NUDGE, _NUDGE], len(change))))
                bindings = self._weights.bindings()
                outputs.append((self._network(points, bindings) - old) ** 2)
                states.append((self._loop.run(trials, bindings, steps=1).states[-1] - ends) ** 2)
            change.zero_()
        moved, felt = torch.cat(outputs).mean(dim=0), torch.cat(states).mean(dim=0)
        wanted = torch.tensor(self.anchors.outputs)
        # A control that hardly acts within one step must not make its output look free to change.
        telling = (
            (0.3 * self._unit * (moved.sum() / felt.sum()).sqrt())
            .nan_to_num(1.0)
            .clamp(max=max(float(wanted.abs().max()), 1.0))
        )
        spread = wanted.std(dim=0).clamp(min=max(0.1 * float(wanted.std()), float(telling)) or 1.0)
        return spread, min(0.1 * _NUDGE / (float((moved / spread**2).mean().sqrt()) or _NUDGE), 0.02)


def _cell_diagonal(scenario: Scenario) -> float:
    """Of a grid that `Invariant` can afford. An image must clear the cells at the border, and those that cover it."""
    domain = scenario.domain
    if not domain or not domain.is_bounded:
        return 0.0
    sides = np.delete(np.subtract(domain.high, domain.low), list(scenario.loop.discrete))
    return math.hypot(*sides) / cells_for_total(_CELLS, scenario.loop)
