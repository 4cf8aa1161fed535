"""A dynamics network with one tanh layer, fitted by Levenberg-Marquardt.

For networks of this size, that is both quicker and far more exact than gradient descent.
"""

from dataclasses import dataclass

import numpy as np

from closedloop.arrays import Floats, Ints
from closedloop.errors import ScenarioError
from closedloop.method import Budget
from closedloop.zonotope import Corners
from verifier.learn.networks import centre_and_radius, random_layers, tanh_network

_ROUNDS, _CHUNK, _MOST_WEIGHTS = 200, 2048, 4000
_DECAY = 1e-7
"""Large weights that cancel would fit as well, but their enclosures are loose."""


@dataclass(frozen=True, eq=False)
class Fit:
    content: bytes
    curve: list[tuple[float, float]]
    """The RMS error on the training and the held-out samples, after each round."""
    held_out: Ints
    """The rows that the fit did not see."""


def fit_model(
    inputs: Floats, targets: Floats, box: Corners, hidden: int, generator: np.random.Generator, budget: Budget
) -> Fit:
    """A network from the (n, inputs) points in `box` to the (n, outputs) targets. A fifth of them is held out."""
    if (count := hidden * (inputs.shape[1] + targets.shape[1] + 1)) > _MOST_WEIGHTS:
        raise ScenarioError(
            f"the model would have {count:,} weights, and the limit is {_MOST_WEIGHTS:,}. Lower `hidden`."
        )
    centre, radius = centre_and_radius(box)
    mean, spread = targets.mean(axis=0), np.where(np.ptp(targets, axis=0) > 0, targets.std(axis=0), 1.0)
    points, wanted = _with_ones((inputs - centre) / radius), (targets - mean) / spread
    held_out, used = np.split(generator.permutation(len(points)), [len(points) // 5])
    first, last = (np.column_stack(layer) for layer in random_layers([len(centre), hidden, len(mean)], generator))

    def errors(first: Floats, last: Floats, rows: np.ndarray) -> Floats:
        return _with_ones(np.tanh(points[rows] @ first.T)) @ last.T - wanted[rows]

    def cost(first: Floats, last: Floats) -> float:
        return (errors(first, last, used) ** 2).sum() / len(used) + _DECAY * ((first**2).sum() + (last**2).sum())

    damping, best, curve = 0.1, cost(first, last), []
    for round_ in range(_ROUNDS):
        budget.report("fitting the model", round_ / _ROUNDS)
        curvature, slope = _normal_equations(first, last, points[used], errors(first, last, used), budget)
        slope += _DECAY * np.r_[first.ravel(), last.ravel()]
        while damping < 1e6:
            move = np.linalg.solve(curvature + (damping + _DECAY) * np.eye(len(slope)), -slope)
            moved = first + move[: first.size].reshape(first.shape), last + move[first.size :].reshape(last.shape)
            if (value := cost(*moved)) < best:
                (first, last), best, damping = moved, value, max(damping / 3, 1e-12)
                break
            damping *= 3
        train, test = (float(np.sqrt(np.mean((errors(first, last, rows) * spread) ** 2))) for rows in (used, held_out))
        curve.append((train, test))
        if damping >= 1e6:
            break
    layers = [(first[:, :-1], first[:, -1]), (last[:, :-1] * spread[:, None], last[:, -1] * spread + mean)]
    return Fit(tanh_network(layers, box), curve, held_out)


def _normal_equations(first: Floats, last: Floats, points: Floats, errors: Floats, budget: Budget) -> Corners:
    """JᵀJ and Jᵀe for each sample. The outputs share the hidden layer, so J itself is never formed."""
    size, outputs = first.size, len(last)
    gram, pull = np.zeros((size + last.shape[1],) * 2), np.zeros((outputs, size + last.shape[1]))
    for start in range(0, len(points), _CHUNK):
        budget.check()
        chunk = points[start : start + _CHUNK]
        units = np.tanh(chunk @ first.T)
        inner = ((1 - units**2)[:, :, None] * chunk[:, None, :]).reshape(len(chunk), -1)
        features = np.hstack([inner, _with_ones(units)])
        gram += features.T @ features
        pull += errors[start : start + _CHUNK].T @ features
    gains = np.repeat(last[:, :-1], first.shape[1], axis=1)  # of each first-layer weight, on each output
    across = np.hstack([gain[:, None] * gram[:size, size:] for gain in gains])
    curvature = np.block(
        [[gram[:size, :size] * (gains.T @ gains), across], [across.T, np.kron(np.eye(outputs), gram[size:, size:])]]
    )
    return curvature / len(points), np.r_[(gains * pull[:, :size]).sum(axis=0), pull[:, size:].ravel()] / len(points)


def _with_ones(values: Floats) -> Floats:
    return np.column_stack([values, np.ones(len(values))])
