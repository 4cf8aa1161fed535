"""Write the untrained Stable-Baselines3 policies in this folder, each with its own actions. It needs onnxscript too."""

from pathlib import Path

import numpy as np
import onnx
import torch
from stable_baselines3 import DQN, PPO, SAC

FOLDER = Path(__file__).parent


class Deterministic(torch.nn.Module):
    def __init__(self, policy):
        super().__init__()
        self.policy = policy

    def forward(self, observation):
        return self.policy(observation, deterministic=True)


torch.distributions.Distribution.set_default_validate_args(False)
for algorithm, environment in ((PPO, "Acrobot-v1"), (SAC, "Pendulum-v1"), (DQN, "Acrobot-v1")):
    model = algorithm("MlpPolicy", environment, policy_kwargs={"net_arch": [8, 8]}, seed=0)
    name = algorithm.__name__.lower()
    points = 5 * torch.randn(40, *model.observation_space.shape)
    np.savez(FOLDER / f"{name}.npz", points=points, output=model.predict(points.numpy(), deterministic=True)[0])
    for dynamo in (False, True):
        path = FOLDER / f"{name}-{'dynamo' if dynamo else 'traced'}.onnx"
        torch.onnx.export(Deterministic(model.policy).eval(), (points[:1],), path, dynamo=dynamo, external_data=False)
        exported = onnx.load(path)
        for node in exported.graph.node:
            node.ClearField("metadata_props")  # stack traces
        onnx.save(exported, path)
