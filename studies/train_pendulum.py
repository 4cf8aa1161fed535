"""Train the policy of scenarios/pendulum.yaml with Stable-Baselines3, and export it as docs/networks.md shows.

Run `python studies/train_pendulum.py FOLDER [WIDTH]` to write pendulum.onnx there, with two hidden layers of that
width. It needs stable-baselines3, and takes about four minutes on one core.
"""

import sys
from pathlib import Path

import torch
from stable_baselines3 import SAC
from stable_baselines3.common.evaluation import evaluate_policy


class Deterministic(torch.nn.Module):
    def __init__(self, policy):
        super().__init__()
        self.policy = policy

    def forward(self, observation):
        return self.policy(observation, deterministic=True)


def train(width):
    sizes = {"pi": [width, width], "qf": [64, 64]}
    model = SAC("MlpPolicy", "Pendulum-v1", learning_rate=2e-3, gamma=0.98, policy_kwargs={"net_arch": sizes}, seed=0)
    return model.learn(15_000)


def main(folder, width=32):
    torch.set_num_threads(1)
    model = train(width)
    print("mean return and its spread:", evaluate_policy(model, model.get_env(), 100))
    example = torch.zeros(1, *model.observation_space.shape)
    torch.onnx.export(Deterministic(model.policy).eval(), (example,), folder / "pendulum.onnx", dynamo=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
