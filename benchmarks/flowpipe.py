"""Flowpipes of discrete policies, and of noisy linear plants with many states. Times are CPU seconds.

Usage: flowpipe.py [FOLDER ...], where each folder holds further policies from studies/train_policies.py.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import DEMO
from scipy.linalg import solve_discrete_are

import verifier
from verifier.read.networks.writer import Writer

INPUTS = 4
LOOPS = [  # states, controller, horizon, and how far each state may stray
    (50, "gain", 50, 0.17),
    (50, "gain", 50, 0.11),
    (50, "gain", 500, 0.17),
    (50, "saturated", 50, 0.17),
    (50, "saturated", 50, 0.11),
    (50, "random", 50, 0.25),
    (50, "random", 50, 0.08),
    (200, "gain", 50, 0.25),
    (200, "gain", 50, 0.15),
]


def relu_network(first, bias, second, offset):
    writer = Writer(np.float64)
    hidden = writer.add("Relu", writer.add("Gemm", writer.input([first.shape[1]]), first.T, bias))
    return writer.finish({"output": writer.add("Gemm", hidden, second.T, offset)})


def big_loop(path, size, controller, horizon, edge):
    """A dense plant under its LQR gain, which is unstable without it, or a stable one under 32 random ReLUs."""
    generator, axes, unit = np.random.default_rng(0), np.arange(size), np.eye(INPUTS)
    matrix, inputs = generator.normal(size=(size, size)), generator.normal(size=(size, INPUTS)) / size**0.5
    matrix *= (0.9 if controller == "random" else 1.02) / np.abs(np.linalg.eigvals(matrix)).max()
    cost = solve_discrete_are(matrix, inputs, np.eye(size), unit)
    gain, ones = np.linalg.solve(unit + inputs.T @ cost @ inputs, inputs.T @ cost @ matrix), np.ones(INPUTS)
    layers = {
        "gain": (np.vstack([gain, -gain]), np.zeros(2 * INPUTS), np.hstack([-unit, unit]), 0 * ones),
        "saturated": (-np.vstack([gain, gain]), 0.2 * np.r_[ones, -ones], np.hstack([unit, -unit]), -0.2 * ones),
        "random": (
            generator.normal(0, size**-0.5, (32, size)),
            generator.normal(0, 0.1, 32),
            generator.normal(0, 0.03, (INPUTS, 32)),
            0 * ones,
        ),
    }
    path.write_bytes(relu_network(*layers[controller]))
    data = {
        "state": {"x": size},
        "constants": {"A": matrix, "B": inputs, "S": 1e-4 * 0.7 ** np.abs(axes - axes[:, None])},
        "controller": {"network": {"file": path, "outputs": {"u": INPUTS}}},
        "plant": {"next": {"x": "A @ x + B @ u"}},
        "noise": {"x": {"cov": "S"}},
        "initial": {"x": [-0.01, 0.01]},
        "property": {"horizon": horizon, "stay": {"x": [-edge, edge]}, "max_risk": 0.01},
    }
    return verifier.Scenario.from_dict(data)


def show(label, scenario):
    began = time.process_time()
    result = verifier.verify(scenario, timeout=120)
    risk, seconds = "{:.2g} to {:.2g}".format(*result.risk), time.process_time() - began
    print(label, result.verdict, risk, dict(result.finding.details), f"{seconds:.1f}", sep=" | ", flush=True)


def main():
    verifier.verify(verifier.load(DEMO.with_name("mountain-car.yaml")))
    for folder in [DEMO.parent, *map(Path, sys.argv[1:])]:
        for name in ("balance", "mountain-car"):
            policy = {"controller.network.file": str(folder / f"{name}.onnx")}
            show(f"{folder.name}/{name}", verifier.load(DEMO.with_name(f"{name}.yaml"), set=policy))
    with tempfile.TemporaryDirectory() as scratch:
        for loop in LOOPS:
            show(loop, big_loop(Path(scratch) / "controller.onnx", *loop))


if __name__ == "__main__":
    main()
