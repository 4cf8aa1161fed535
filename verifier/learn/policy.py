"""A policy, by backpropagation of the reward through the model."""

import numpy as np
import torch
from torch import Tensor

from closedloop.arrays import Floats
from closedloop.errors import ScenarioError
from closedloop.method import Budget
from closedloop.simulate import sample_starts
from verifier.learn.common import CONTROLLER
from verifier.learn.descent import descend, one_thread
from verifier.learn.interpreter import TorchGraph
from verifier.learn.rollout import TorchLoop
from verifier.learn.weights import Weights
from verifier.scenario import Scenario

_RUNS, _RATE = 64, 0.04


def train_policy(
    scenario: Scenario, shake: Floats, steps: int, generator: np.random.Generator, budget: Budget
) -> tuple[bytes, list[float]]:
    """The trained controller, and the mean total reward at each step. `shake` is more noise: a std for each state."""
    assert scenario.loop.reward
    loop, reward = TorchLoop(scenario), TorchGraph(scenario.loop.reward)
    loop.check_memory(_RUNS)
    weights = Weights(scenario.files[CONTROLLER], scenario.networks["controller"].graph, least_size=0.5)
    starts, curve = sample_starts(scenario, 4096, generator), []

    def loss(step: int) -> Tensor:
        trials, bindings = loop.trials(generator.choice(starts, _RUNS), generator), weights.bindings()
        trials.added.add_(torch.tensor(shake * generator.standard_normal(trials.added.shape)))
        earned = reward(loop.run(trials, bindings).inputs.flatten(0, 1), bindings)
        total = earned.nan_to_num(0.0, 0.0, 0.0).sum() / _RUNS
        curve.append(total.item())
        return 0 * weights.change.sum() - total  # the first term gives even a constant reward a gradient

    with one_thread():
        for step in descend(weights.change, loss, steps, _RATE):
            budget.report("training the policy", (step + 1) / steps)
            if step == min(steps - 1, 10) and not weights.change.any():
                raise ScenarioError("`reward` is undefined, or does not change with the control. Use a smooth one.")
    return weights.to_onnx(), curve
