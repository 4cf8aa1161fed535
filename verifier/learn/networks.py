"""New networks, as ONNX files."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from closedloop.arrays import Floats
from closedloop.zonotope import Corners
from verifier.read.networks.writer import Writer

type Layer = tuple[Floats, Floats]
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
    centre, radius = centre_and_radius(inputs)
    writer = Writer(np.float32)
    x = writer.add("Mul", writer.add("Sub", writer.input([len(centre)]), centre), 1 / radius)
    for count, (weights, bias) in enumerate(layers, 1):
        x = writer.add("Gemm", x, weights.T, bias)
        x = writer.add("Tanh", x) if outputs or count < len(layers) else x
    if outputs:
        middle, half = _stored_ball(outputs)
        x = writer.add("Add", writer.add("Mul", x, half), middle)
    return writer.finish({"output": x})
