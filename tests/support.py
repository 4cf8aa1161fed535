"""Small scenarios, graphs and networks for the tests."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import verifier
from closedloop.expression import Scope
from closedloop.graph import Builder
from closedloop.method import Budget
from closedloop.montecarlo import binomial_interval
from closedloop.parse import parse
from closedloop.simulate import simulate, switching_disturbances

ROOT = Path(__file__).parent.parent
DEMO = ROOT / "scenarios" / "navigation.yaml"
CASES = Path(os.environ.get("LOOP_VERIFIER_CASES", ROOT.parent / "shared" / "cases"))
needs_cases = pytest.mark.skipif(not CASES.is_dir(), reason="the reference cases are not here")


def graph_of(*texts, names="xyz"):
    builder = Builder(len(names))
    scope = Scope(builder, {name: builder.pick(Builder.INPUT, index) for index, name in enumerate(names)})
    return builder.build([scope.node(scope.compile(parse(text))) for text in texts])


def scenario_of(equations, initial, horizon, *, kind="next", std=None, extra=None, **question):
    """`std` maps states to Gaussian noise, and `extra` holds further top-level keys."""
    data = {"state": list(equations), "plant": {kind: equations}, "initial": initial}
    if std:
        data["noise"] = {name: {"std": value} for name, value in std.items()}
    if "domain" in question:
        data["domain"] = question.pop("domain")
    return verifier.Scenario.from_dict({**data, "property": {"horizon": horizon, **question}, **(extra or {})})


def runs_from(scenario, starts, seed=0, record=False):
    starts, generator = np.array(starts, dtype=float), np.random.default_rng(seed)
    signals = switching_disturbances(scenario, len(starts), generator)
    return simulate(scenario, starts, generator, signals, Budget(), record=record)


def simulated_interval(scenario, start, runs=4000):
    """Holds the risk from `start` but for one time in a billion."""
    return binomial_interval(int(runs_from(scenario, [start] * runs).failed.sum()), runs, 1 - 1e-9)


def write_model(path, nodes, weights, shape, outputs=("output",), dtype=np.float64, **save):
    kind = TensorProto.DOUBLE if dtype == np.float64 else TensorProto.FLOAT
    stored = [
        numpy_helper.from_array(value.astype(dtype) if value.dtype.kind == "f" else value, name)
        for name, value in weights.items()
    ]
    inputs = [helper.make_tensor_value_info("input", kind, shape)]
    graph = helper.make_graph(
        nodes, "test", inputs, [helper.make_tensor_value_info(name, kind, None) for name in outputs], stored
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path, **save)
    return path


def write_random_network(path, sizes, activations, generator, scale=1.0, **options):
    """Returns the layers as (weights, bias, activation or None)."""
    nodes, weights, layers, last = [], {}, [], "input"
    for index, activation in enumerate([*activations, None]):
        matrix = weights[f"w{index}"] = generator.normal(
            0, scale / np.sqrt(sizes[index]), (sizes[index + 1], sizes[index])
        )
        bias = weights[f"b{index}"] = generator.normal(0, 0.3, sizes[index + 1])
        layers.append((matrix, bias, activation))
        name = f"linear{index}" if activation else "output"
        nodes.append(helper.make_node("Gemm", [last, f"w{index}", f"b{index}"], [name], transB=1))
        if activation:
            nodes.append(helper.make_node(activation, [name], [last := f"hidden{index}"]))
    write_model(path, nodes, weights, ["batch", sizes[0]], **options)
    return layers
