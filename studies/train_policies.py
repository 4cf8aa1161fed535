"""Train the discrete policies of scenarios/balance.yaml and scenarios/mountain-car.yaml, by the cross-entropy method.

Run `python studies/train_policies.py FOLDER [SEED [WIDTH ...]]` to write balance.onnx and mountain-car.onnx there.
"""

import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
from ruamel.yaml import YAML

import verifier
from closedloop.evaluate import evaluate
from verifier.learn.networks import tanh_network

SCENARIOS = Path(__file__).parent.parent / "scenarios"
POLICIES, STARTS, ELITE, ROUNDS = 96, 16, 12, 40


def plant_of(name, actions):
    """The scenario with its action as a free input."""
    data = YAML(typ="safe").load(SCENARIOS / f"{name}.yaml")
    del data["controller"]
    return verifier.Scenario.from_dict({**data, "disturbance": {"action": [0, actions - 1]}})


def layers_of(parameters, sizes):
    for before, after in pairwise(sizes):
        weights, bias, parameters = np.split(parameters, [before * after, (before + 1) * after], axis=-1)
        yield weights.reshape(*bias.shape, before) / np.sqrt(before), 0.3 * bias


def pole_cost(states):
    return np.minimum((states[..., 0] / 1.2) ** 2 + (states[..., 2] / 0.2) ** 2, 4).sum(axis=0)


def car_cost(states):
    """The steps to the flag, or how far short the car fell."""
    best = np.maximum.accumulate(states[..., 0])
    return (best < 0.5).sum(axis=0) + 100 * np.maximum(0.5 - best[-1], 0)


def train(name, cost, box, widths, actions, generator):
    plant, (low, high) = plant_of(name, actions), np.array(box)
    sizes = [len(low), *widths, actions]
    mean = np.zeros(sum((before + 1) * after for before, after in pairwise(sizes)))
    spread = np.ones_like(mean)
    for _ in range(ROUNDS):
        candidates = mean + spread * generator.normal(size=(POLICIES, len(mean)))
        *hidden, last = layers_of(candidates, sizes)
        states = [np.tile(generator.permutation(plant.initial.sample(STARTS, generator)), (POLICIES, 1, 1))]
        for _ in range(200):
            values = (2 * states[-1] - low - high) / (high - low)
            for weights, bias in hidden:
                values = np.tanh(values @ weights.mT + bias[:, None])
            action = (values @ last[0].mT + last[1][:, None]).argmax(axis=2).ravel()
            inputs = np.column_stack([states[-1].reshape(len(action), -1), 0 * action, action])
            states.append(evaluate(plant.loop.dynamics, inputs).reshape(states[0].shape))
        costs = cost(np.array(states))
        elite = candidates[np.argsort(costs.mean(axis=1) + costs.max(axis=1))[:ELITE]]
        mean, spread = elite.mean(axis=0), elite.std(axis=0) + 0.05
    return tanh_network(list(layers_of(elite[0], sizes)), (low, high))


def main(folder, seed=0, *widths):
    generator, widths, corner = np.random.default_rng(seed), widths or [16], np.array([2.4, 2, 0.2, 2])
    (folder / "balance.onnx").write_bytes(train("balance", pole_cost, [-corner, corner], widths, 2, generator))
    car = train("mountain-car", car_cost, [[-1.2, -0.07], [0.6, 0.07]], widths, 3, generator)
    (folder / "mountain-car.onnx").write_bytes(car)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
