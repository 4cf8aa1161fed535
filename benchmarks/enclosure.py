"""Bounds on 65,536 boxes against a plain numpy forward pass on as many points.

Usage: enclosure.py [NETWORK.onnx ...]. The default is the demo's network.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from measure import DEMO, median_seconds

import verifier
from closedloop.operations import ELEMENTWISE, Op

COUNT = 65_536


def forward(network, points):
    """For networks that are a chain of layers. A shift of the input is left out, in numpy's favour."""
    for node in network.graph.nodes:
        if node.op == Op.DENSE:
            points = points @ node.weights.T + node.offset
        elif node.op in (Op.RELU, Op.TANH, Op.SIGMOID):
            points = ELEMENTWISE[node.op](points)
    return points


def main():
    print("| Network | Box side | numpy, ms | Bounds, ms | Ratio |\n" + "|---" * 5 + "|")
    for path in map(Path, sys.argv[1:] or [DEMO.with_suffix(".onnx")]):
        network = verifier.load_network(path)
        points = np.random.default_rng(0).uniform(-2, 2, (COUNT, network.inputs))
        network.bounds(points[:1], points[:1])
        for side in (1 / 64, 1 / 4, 2):
            plain = median_seconds(partial(forward, network, points))
            bounded = median_seconds(partial(network.bounds, points - side / 2, points + side / 2))
            print(f"| {path.stem} | {side:.3g} | {plain * 1e3:.1f} | {bounded * 1e3:.1f} | {bounded / plain:.1f} |")


if __name__ == "__main__":
    main()
