"""Train the controller of scenarios/lidar.yaml: python studies/train_lidar.py. Needs torch.

The network imitates a teacher that knows the position. The teacher heads for the goal over the wedge's tip, and is
pushed away from the walls.
"""

from pathlib import Path

import numpy as np
import onnx
import shapely
import torch
from onnx import TensorProto, helper, numpy_helper
from ruamel.yaml import YAML

import verifier
from closedloop.evaluate import evaluate

SCENARIO = Path(__file__).parent.parent / "scenarios" / "lidar.yaml"
GOAL, OVER_THE_TIP = np.array([4.2, 1.1]), np.array([3.2, 2.7])
HIDDEN = (16, 16)


def readings(file, points):
    """What the scenario's own rays read."""
    columns = []
    for ray in file["controller"]["network"]["inputs"]:
        loop = {key: value for key, value in file.items() if key != "controller"}
        sensor = verifier.Scenario.from_dict({**loop, "plant": {"next": {"x": ray, "y": 0}}}).loop.dynamics
        columns.append(evaluate(sensor, np.pad(points, ((0, 0), (0, 1))))[:, 0])
    return np.column_stack(columns)


def teacher(room, points):
    past = np.clip((points[:, :1] - 2.3) / 0.9, 0, 1)
    heading = past * GOAL + (1 - past) * OVER_THE_TIP - points
    velocity = heading / np.maximum(np.linalg.norm(heading, axis=1, keepdims=True), 0.5)
    corners = shapely.get_coordinates(room.exterior)
    for wall in shapely.linestrings(np.stack([corners[:-1], corners[1:]], axis=1)):
        away = points - shapely.get_coordinates(shapely.shortest_line(wall, shapely.points(points)))[::2]
        distance = np.linalg.norm(away, axis=1, keepdims=True)
        velocity += 2.5 * away / distance * np.clip(1 - distance / 0.9, 0, 1)
    return velocity / np.maximum(np.abs(velocity).max(axis=1, keepdims=True), 1)


def save(layers, path):
    nodes, weights, last = [], [], "rays"
    for index, layer in enumerate(layers):
        for name, values in ((f"w{index}", layer.weight), (f"b{index}", layer.bias)):
            weights.append(numpy_helper.from_array(values.detach().numpy(), name))
        output = "velocity" if layer is layers[-1] else f"linear{index}"
        nodes.append(helper.make_node("Gemm", [last, f"w{index}", f"b{index}"], [output], transB=1))
        if layer is not layers[-1]:
            nodes.append(helper.make_node("Relu", [output], [last := f"hidden{index}"]))
    ends = (("rays", layers[0].in_features), ("velocity", 2))
    ports = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", size])] for name, size in ends)
    graph = helper.make_graph(nodes, "lidar", *ports, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def main(steps=6000):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    file = YAML(typ="safe").load(SCENARIO)
    room = shapely.Polygon(file["sets"]["room"]["polygon"])
    points = np.random.default_rng(0).uniform(room.bounds[:2], room.bounds[2:], (40_000, 2))
    points = points[shapely.contains_xy(room, *points.T)]
    inputs, wanted = (
        torch.tensor(data, dtype=torch.float32) for data in (readings(file, points), teacher(room, points))
    )

    sizes = (inputs.shape[1], *HIDDEN, 2)
    layers = [torch.nn.Linear(*sizes[index : index + 2]) for index in range(len(sizes) - 1)]
    network = torch.nn.Sequential(*(part for layer in layers for part in (layer, torch.nn.ReLU())))[:-1]
    optimiser = torch.optim.AdamW(network.parameters(), 0.01, weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        batch = torch.randint(len(inputs), (512,))
        optimiser.zero_grad()
        (network(inputs[batch]) - wanted[batch]).square().mean().backward()
        optimiser.step()
        schedule.step()
    print(f"RMS error {(network(inputs) - wanted).square().mean().sqrt().item():.3f}")
    save(layers, SCENARIO.with_suffix(".onnx"))


if __name__ == "__main__":
    main()
