"""Random networks, loops and data for `paths.py`, written as users' files."""

import json
from itertools import pairwise

import h5py
import numpy as np
import scipy.io
import scipy.linalg
import torch


def network(sizes, generator):
    """ReLU layers, as (weights, bias)."""
    return [
        (generator.normal(0, before**-0.5, (after, before)), generator.normal(0, 0.1, after))
        for before, after in pairwise(sizes)
    ]


def as_module(layers):
    parts = []
    for weights, bias in layers:
        parts += [linear := torch.nn.Linear(*weights.shape[::-1]), torch.nn.ReLU()]
        linear.load_state_dict({"weight": torch.tensor(weights), "bias": torch.tensor(bias)})
    return torch.nn.Sequential(*parts[:-1]).eval()


def write_onnx(path, layers):
    torch.onnx.export(as_module(layers), (torch.zeros(1, layers[0][0].shape[1]),), path, dynamo=False)


def write_nnet(path, layers):
    sizes = [layers[0][0].shape[1], *(len(bias) for _, bias in layers)]
    rows = [[len(layers), sizes[0], sizes[-1], max(sizes)], sizes, *[[0]] * 5]
    for weights, bias in layers:
        rows += [*weights.tolist(), *bias[:, None].tolist()]
    path.write_text("".join(",".join(map(str, row)) + ",\n" for row in rows))


def write_mat(path, layers):
    weights, biases = (np.fromiter(cells, object) for cells in zip(*layers, strict=True))
    scipy.io.savemat(path, {"W": weights, "b": biases, "act_fcns": ["relu"] * (len(layers) - 1) + ["linear"]})


def write_h5(path, layers):
    described = [{"class_name": "InputLayer", "config": {"name": "x", "batch_shape": [None, layers[0][0].shape[1]]}}]
    with h5py.File(path, "w") as file:
        for index, (weights, bias) in enumerate(layers, start=1):
            config = {"name": f"dense_{index}", "units": len(bias), "use_bias": True}
            config["activation"] = "relu" if index < len(layers) else "linear"
            described.append({"class_name": "Dense", "config": config})
            group = file.create_group(f"model_weights/dense_{index}")
            group["kernel"], group["bias"], group.attrs["weight_names"] = weights.T, bias, ["kernel", "bias"]
        model = {"class_name": "Sequential", "config": {"layers": described}}
        file.attrs.update(model_config=json.dumps(model), keras_version="3.0.0")


WRITERS = {".onnx": write_onnx, ".nnet": write_nnet, ".mat": write_mat, ".h5": write_h5}


def write_loop(path, generator, states, hidden, *, rate=False, noisy=False, room=(-1, 1), inline=False, suffix=".onnx"):
    """A damped, turning linear plant that a random network pushes about. It must stay within `room` for 20 steps."""
    turning = generator.normal(0, states**-0.5, (states, states))
    flow, push = turning - turning.T - np.eye(states), generator.normal(0, 0.2, (states, 2))
    matrix, push = (flow, push) if rate else (scipy.linalg.expm(0.1 * flow), 0.1 * push)
    np.save(path.with_suffix(".npy"), matrix)
    WRITERS[suffix](path.with_suffix(suffix), network([states, *hidden, 2], generator))
    controller = {"network": {"file": path.stem + suffix, "outputs": "u"}, **({"period": 0.1} if rate else {})}
    scenario = {
        "state": {"x": states},
        "constants": {"A": matrix.tolist() if inline else {"file": f"{path.stem}.npy"}, "B": push.tolist()},
        "controller": controller,
        "plant": {"rate" if rate else "next": {"x": "A @ x + B @ clip(u, -1, 1)"}},
        **({"noise": {"x": {"std": 0.11 / states**0.5}}} if noisy else {"disturbance": {"x": [-0.002, 0.002]}}),
        "initial": {"x": [0.1, 0.1 + 0.2 / states]},
        "domain": {"x": [-1, 1]},
        "property": {"horizon": 2 if rate else 20, "stay": {"x": room}, "max_risk": 0.01},
    }
    path.write_text(json.dumps(scenario))
    return path


def write_task(path, generator, samples):
    """A scenario for `train`, and its transitions beside it as a CSV file."""
    scenario = {
        "state": ["x", "v"],
        "control": {"u": [-1, 1]},
        "reward": "-(x**2 + 0.1*v**2)",
        "initial": {"x": [0.4, 0.5], "v": 0},
        "domain": {"x": [-1, 1], "v": [-1, 1]},
        "property": {"horizon": 20, "stay": "domain"},
    }
    x, v, u = generator.uniform(-1, 1, (3, samples))
    rows = np.column_stack([x, v, u, x + 0.1 * v, v + 0.1 * (u - np.sin(x))])
    np.savetxt(path.with_suffix(".csv"), rows, delimiter=",", header="x,v,u,x_next,v_next", comments="")
    path.write_text(json.dumps(scenario))
    return path
