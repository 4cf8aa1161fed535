"""New networks, as ONNX files."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from closedloop.arrays import Floats
from closedloop.zonotope import Corners

Layer = tuple[Floats, Floats]
"""The (outputs, inputs) weights and the bias."""


def random_layers(sizes: Sequence[int], generator: np.random.Generator) -> list[Layer]:
    return [
        (generator.normal(0, before**-0.5, (after, before)), generator.normal(0, 0.3, after))
        for before, after in pairwise(sizes)
    ]


def centre_and_radius(box: Corners) -> Corners:
    """A radius of 0 counts as 1, so that it can divide."""
    low, high = box
    return 0.5 * (low + high), np.where(high > low, 0.5 * (high - low), 1.0)


def _stored_ball(box: Corners) -> Corners:
    middle, half = (0.5 * np.array([box[0] + box[1], box[1] - box[0]])).astype(np.float32).astype(np.float64)
    return middle, half


def output_range(outputs: Corners) -> Corners:
    """Holds the outputs of any `tanh_network` that is kept in this box, whose ends float32 may have moved."""
    middle, half = _stored_ball(outputs)
    return np.nextafter(middle - half, -np.inf), np.nextafter(middle + half, np.inf)


def tanh_network(layers: Sequence[Layer], inputs: Corners, outputs: Corners | None = None) -> bytes:
    """A float32 network that first scales the box `inputs` to [−1, 1]. A last tanh keeps it in the box `outputs`."""
    from onnx import TensorProto, helper, numpy_helper  # slow to import

    centre, radius = centre_and_radius(inputs)
    steps: list[tuple[str, list[Floats]]] = [("Sub", [centre]), ("Mul", [1 / radius])]
    for weights, bias in layers:
        steps += [("Gemm", [weights.T, bias]), ("Tanh", [])]
    if outputs:
        middle, half = _stored_ball(outputs)
        steps += [("Mul", [half]), ("Add", [middle])]
    else:
        steps.pop()
    names = ["input", *(f"{kind.lower()}{index}" for index, (kind, _) in enumerate(steps[:-1])), "output"]
    nodes, stored = [], []
    for (kind, arrays), (source, target) in zip(steps, pairwise(names), strict=True):
        own = [numpy_helper.from_array(array.astype(np.float32), f"{target}.{i}") for i, array in enumerate(arrays)]
        nodes.append(helper.make_node(kind, [source, *(array.name for array in own)], [target]))
        stored += own
    first, last = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", size])
        for name, size in (("input", len(centre)), ("output", len(layers[-1][1])))
    )
    graph = helper.make_graph(nodes, "network", [first], [last], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()
