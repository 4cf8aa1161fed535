"""Train the controllers of scenarios/car.yaml and scenarios/cart-pole.yaml, by gradients through noisy runs.

Run `python studies/train_controllers.py FOLDER` to write car.onnx and cart-pole.onnx there. It needs torch.
"""

import sys
from pathlib import Path

import onnx
import torch
from onnx import TensorProto, helper, numpy_helper


def car_step(state, action):
    x, y, heading = state.T
    return torch.stack([x + 0.5 * heading.cos(), y + 0.5 * heading.sin(), heading + 0.5 * action.tanh()], 1)


def car_cost(state, action):
    """Keep to the right lane, clear of the parked van and of the road's edges."""
    x, y, heading = state.T
    van = torch.maximum((x - 4).abs() - 0.75, y + 0.2)
    danger = (0.6 - van).relu() ** 2 + (y.abs() - 0.9).relu() ** 2
    return 20 * danger + 0.1 * (y + 0.6) ** 2 + 0.3 * heading**2 + 0.02 * action**2


def pole_step(state, action):
    x, speed, angle, spin = state.T
    push = (10 * action.tanh() + 0.05 * spin**2 * angle.sin()) / 1.1
    tipping = (9.8 * angle.sin() - angle.cos() * push) / (0.5 * (4 / 3 - 0.1 * angle.cos() ** 2 / 1.1))
    thrust = push - 0.05 * tipping * angle.cos() / 1.1
    speed, spin = speed + 0.1 * thrust, spin + 0.1 * tipping
    return torch.stack([x + 0.1 * speed, speed, angle + 0.1 * spin, spin], 1)


def pole_cost(state, action):
    return ((state / torch.tensor([2.4, 3.0, 0.1, 1.0])) ** 2).sum(1).add(1).log() + 0.02 * action**2


def train(step, cost, low, high, noise, steps):
    torch.manual_seed(0)
    low, high, noise = map(torch.tensor, (low, high, noise))
    layers = [torch.nn.Linear(len(low), 16), torch.nn.Linear(16, 1)]
    optimiser = torch.optim.Adam([value for layer in layers for value in layer.parameters()], 0.03)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 600)
    middle, radius = (low + high) / 2, (high - low) / 2
    for _ in range(600):
        state, loss = low + (high - low) * torch.rand(256, len(low)), 0
        for _ in range(steps):
            action = layers[1](layers[0]((state - middle) / radius).tanh())[:, 0]
            state = step(state, action) + noise * torch.randn_like(state)
            loss = loss + cost(state, action).mean()
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], 1.0)
        optimiser.step()
        schedule.step()
    with torch.no_grad():  # fold the inputs' scaling into the first layer
        layers[0].weight /= radius
        layers[0].bias -= layers[0].weight @ middle
    return layers


def save(layers, path):
    weights = [
        numpy_helper.from_array(value.detach().numpy(), f"{name}{index}")
        for index, layer in enumerate(layers)
        for name, value in layer.named_parameters()
    ]
    nodes = [
        helper.make_node("Gemm", ["state", "weight0", "bias0"], ["sum"], transB=1),
        helper.make_node("Tanh", ["sum"], ["hidden"]),
        helper.make_node("Gemm", ["hidden", "weight1", "bias1"], ["action"], transB=1),
    ]
    ends = (("state", layers[0].in_features), ("action", 1))
    state, action = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", size]) for name, size in ends)
    graph = helper.make_graph(nodes, path.stem, [state], [action], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def main(folder):
    torch.set_num_threads(1)
    save(train(car_step, car_cost, [-0.5, -1.2, -0.5], [4.0, 1.0, 0.5], [0.05, 0.06, 0.08], 10), folder / "car.onnx")
    corner = [0.6, 0.8, 0.15, 0.8]
    layers = train(pole_step, pole_cost, [-end for end in corner], corner, [0.03, 0.1, 0.03, 0.2], 20)
    save(layers, folder / "cart-pole.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
