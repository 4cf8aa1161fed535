"""The inner loops of the second-order step, in units of σ. `taylor.py` gives the mathematics."""

import math

import numpy as np

from closedloop.arrays import Floats, Ints
from closedloop.jit import kernel
from closedloop.rounding import EPS, UNDERFLOW

DEPTH_STEPS = 128
"""Entries of the remainder's table in one σ."""

QUADRATURE_ERROR = 1e-9
"""Of a weight for the k-th derivative, as a share of the cell's mass times (reach + 5)^k. Rounding included."""

_POINTS, _WEIGHTS = np.polynomial.legendre.leggauss(4)


@kernel
def moments(start: int, stop: int, fences: Floats, nodes: Floats, std: float, reach: float, out: Floats) -> None:
    """out[j, k] = ∫ ξ^j·He_k(z)·φ(z) dz over each cell that comes within `reach`, cut off at reach + 1.

    Closed forms would cancel on short cells. Gauss's rule on short stretches keeps the error relative.
    """
    for group in range(start, stop):
        for node in range(nodes.shape[1]):
            for cell in range(fences.shape[1] - 1):
                left = (fences[group, cell] - nodes[group, node]) / std
                right = (fences[group, cell + 1] - nodes[group, node]) / std
                half = 0.5 * (fences[group, cell + 1] - fences[group, cell]) / std
                if left > reach or right < -reach or half <= 0.0:
                    continue
                middle = 0.5 * (left + right)
                first = -1.0 if left >= -reach - 1.0 else (-reach - 1.0 - middle) / half
                last = 1.0 if right <= reach + 1.0 else (reach + 1.0 - middle) / half
                farthest = min(max(-left, right), reach + 1.0)
                stretches = max(math.ceil(2.0 * (last - first) * half * (farthest + 4.0)), 1)
                radius = 0.5 * (last - first) / stretches
                for stretch in range(stretches):
                    for point in range(len(_POINTS)):
                        xi = first + radius * (2 * stretch + 1 + _POINTS[point])
                        z = middle + half * xi
                        mass = _WEIGHTS[point] * radius * half * math.exp(-0.5 * z * z) / math.sqrt(2.0 * math.pi)
                        for order, weight in enumerate((mass, mass * z, mass * (z * z - 1.0))):
                            out[0, order, group, node, cell] += weight
                            out[1, order, group, node, cell] += weight * xi


@kernel
def describe(
    start: int,
    stop: int,
    centre: Floats,
    slopes: Floats,
    jitter: Floats,
    remainder: Floats,
    variances: Floats,
    nodes: Floats,
    stds: Floats,
    out: Floats,
) -> None:
    """A row holds the radius, each axis's offset, error and extent, the slopes, and the jitter's covariance."""
    size, symbols = len(stds), slopes.shape[2]
    for box in range(start, stop):
        square = 0.0
        for a in range(size):
            offset, extent = (centre[box, a] - nodes[box, a]) / stds[a], 0.0
            for b in range(symbols):
                out[box, 1 + 3 * size + b * size + a] = slopes[box, a, b] / stds[a]
                extent += abs(slopes[box, a, b]) / stds[a]
            for source in range(jitter.shape[2]):
                extent += abs(jitter[box, a, source]) / stds[a]
            for b in range(size if jitter.shape[2] else 0):
                total = 0.0
                for source in range(jitter.shape[2]):
                    total += (
                        jitter[box, a, source] / stds[a] * variances[box, source] * jitter[box, b, source] / stds[b]
                    )
                out[box, 1 + (3 + symbols + a) * size + b] = total
            error = remainder[box, a] / stds[a] * (1.0 + 1e-12) + 1e-12 * (abs(offset) + extent)
            out[box, 1 + a], out[box, 1 + size + a], out[box, 1 + 2 * size + a] = offset, error, extent + error
            square += (abs(offset) + extent + error) ** 2
        out[box, 0] = math.sqrt(square) * (1.0 + 1e-12)


@kernel
def expand(
    start: int,
    stop: int,
    axes: tuple[int, ...],
    field: Floats,
    nodes: Ints,
    shapes: Floats,
    added: Floats,
    third: Floats,
    allowances: tuple[float, float, float],
    lower: Floats,
    upper: Floats,
    planes: Floats,
) -> None:
    """Each box keeps the better of its constant and the expansion, on each side. `axes` fixes the loops' length.

    `added` holds planes that go on top of the expansions, or is empty.
    """
    size, symbols = len(axes), planes.shape[1] - 1
    terms = (size + 1) * (size + 2) // 2
    rounding, growth, tail = allowances
    hessian, bent, gradient = np.empty((size, size)), np.empty((size, symbols)), np.empty(size)
    for box in range(start, stop):
        node, radius = nodes[box], shapes[box, 0]
        planes[0, 0, box], planes[1, 0, box] = lower[box], upper[box]
        for a in range(symbols):
            planes[0, 1 + a, box] = planes[1, 1 + a, box] = 0.0
        if not radius <= 1.0:
            continue
        depth = max(int(field[node, 2 * terms + 1]) - math.ceil(radius * DEPTH_STEPS), 0)
        margin = third[depth] * radius**3 / 6.0 + UNDERFLOW
        margin += rounding * field[node, 2 * terms] * (1.0 + growth * size * radius) ** 2
        for side in range(2):
            sign, index = 2.0 * side - 1.0, side * terms + 1 + size
            for a in range(size):
                for b in range(a, size):
                    hessian[a, b] = hessian[b, a] = field[node, index]
                    index += 1
            value, slack = field[node, side * terms], margin + side * tail
            for a in range(size):
                gradient[a] = field[node, side * terms + 1 + a]
                for b in range(size):
                    gradient[a] += hessian[a, b] * shapes[box, 1 + b]
                    slack += shapes[box, 1 + size + a] * abs(hessian[a, b]) * shapes[box, 1 + 2 * size + b]
                    if shapes.shape[1] > 1 + (3 + symbols) * size:
                        value += 0.5 * hessian[a, b] * shapes[box, 1 + (3 + symbols + a) * size + b]
                for b in range(symbols):
                    total = 0.0
                    for c in range(size):
                        total += hessian[a, c] * shapes[box, 1 + (3 + b) * size + c]
                    bent[a, b] = total
                value += 0.5 * (field[node, side * terms + 1 + a] + gradient[a]) * shapes[box, 1 + a]
                slack += shapes[box, 1 + size + a] * abs(gradient[a])
            for a in range(symbols):
                for b in range(a, symbols):
                    total = 0.0
                    for c in range(size):
                        total += shapes[box, 1 + (3 + a) * size + c] * bent[c, b]
                    slack += abs(total) if a != b else 0.5 * max(sign * total, 0.0)
            value += sign * slack * (1.0 + 1e-12) + (added[box, side, 0] if added.size else 0.0)
            if not sign * value < sign * planes[side, 0, box]:  # NaN too
                continue
            planes[side, 0, box], tilt = value, 0.0
            for a in range(symbols):
                total = added[box, side, 1 + a] if added.size else 0.0
                for c in range(size):
                    total += gradient[c] * shapes[box, 1 + (3 + a) * size + c]
                planes[side, 1 + a, box] = total
                tilt += abs(total)
            tilt += 8.0 * EPS * (abs(value) + tilt)
            if side:
                upper[box] = min(upper[box], value + tilt)
            else:
                lower[box] = max(lower[box], value - tilt)
