"""Train the two controllers of scenarios/two-modes.yaml, one for each load of the cart.

Run `python studies/train_two_modes.py FOLDER` to write two-modes-empty.onnx and two-modes-loaded.onnx there. It needs
torch.
"""

import sys
from functools import partial
from pathlib import Path

import torch
from train_controllers import save, train


def step(mass, state, action):
    x, v = state.T
    return torch.stack([x + 0.25 * v, v + 0.25 * action.tanh() * 3 / mass], 1)


def cost(state, action):
    x, v = state.T
    return x**2 + 0.2 * v**2 + 0.05 * action**2


def main(folder):
    torch.set_num_threads(1)
    for name, mass in (("empty", 1), ("loaded", 3)):
        layers = train(partial(step, mass), cost, [-1.0, -1.0], [1.0, 1.0], [0.08, 0.15], 12)
        save(layers, folder / f"two-modes-{name}.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
