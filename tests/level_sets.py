"""Helpers for the level-set tests, and a slow, obvious solver to compare with."""

import numpy as np
from support import scenario_of

import verifier


def flow(equations, initial, horizon, domain, disturbance=None, control=None, periodic=(), **question):
    """A `rate` scenario. `domain` is one interval for every state, or a box, and one period for those `periodic`."""
    box = domain if isinstance(domain, dict) else dict.fromkeys(equations, domain)
    extra = {"disturbance": disturbance, "control": control, "periodic": {name: box[name] for name in periodic}}
    extra = {key: value for key, value in extra.items() if value}
    question = question or {"avoid": f"{next(iter(equations))} >= 1e6"}
    return scenario_of(equations, initial, horizon, kind="rate", domain=box, extra=extra, **question)


def estimate(scenario, cells, **settings):
    return verifier.verify(scenario, verifier.LevelSet(cells=cells, prove=False, **settings))


def mesh(result):
    return np.meshgrid(*result.nodes, indexing="ij")


def assert_same_set(values, distance, within):
    """The sets differ only where the true signed distance is that small, and neither is trivial."""
    assert (distance < -within).any() and (distance > within).any()
    assert np.abs(distance[(values <= 0) != (distance <= 0)]).max(initial=0) <= within


def _left_derivative(scheme, a, b, c, d, e):
    """From five one-sided slopes, as Osher and Fedkiw print it."""
    candidates = a / 3 - 7 * b / 6 + 11 * c / 6, -b / 6 + 5 * c / 6 + d / 3, c / 3 + 5 * d / 6 - e / 6
    leans_left = np.abs(c - b) <= np.abs(d - c)
    bends = np.abs([a - 2 * b + c, b - 2 * c + d, c - 2 * d + e])
    if scheme == "upwind":
        return c
    if scheme == "eno2":
        return c + np.where(leans_left, c - b, d - c) / 2
    if scheme == "eno3":
        return np.choose(np.where(leans_left, 0 + (bends[1] < bends[0]), 1 + (bends[2] < bends[1])), candidates)
    roughness = 13 / 12 * bends**2 + np.square([a - 4 * b + 3 * c, b - d, 3 * c - 4 * d + e]) / 4
    weights = [ideal / (rough + 1e-6) ** 2 for ideal, rough in zip((0.1, 0.6, 0.3), roughness, strict=True)]
    return sum(weight * candidate for weight, candidate in zip(weights, candidates, strict=True)) / sum(weights)


def one_sided(values, axis, spacing, periodic, scheme):
    line = np.moveaxis(values, axis, 0)
    if periodic:
        padded = np.concatenate([line[-3:], line, line[:3]])
    else:
        before, after = (
            np.where(line[end] > 0, 1, -1) * np.abs(line[end] - line[inner]) for end, inner in ((0, 1), (-1, -2))
        )
        padded = np.array(
            [*(line[0] + k * before for k in (3, 2, 1)), *line, *(line[-1] + k * after for k in (1, 2, 3))]
        )
    slopes = np.diff(padded, axis=0) / spacing
    shifted = [np.moveaxis(slopes[k : k + len(line)], 0, axis) for k in range(6)]
    return _left_derivative(scheme, *shifted[:5]), _left_derivative(scheme, *shifted[:0:-1])


def slow_step(values, step, spacing, periodic, scheme, order, hamiltonian, speeds, floor=-np.inf):
    def euler(values):
        sides = [one_sided(values, axis, spacing[axis], periodic[axis], scheme) for axis in range(values.ndim)]
        left, right = np.swapaxes(sides, 0, 1)
        dissipation = (np.array(speeds) * (right - left) / 2).sum(axis=0)
        return values - step * np.maximum(hamiltonian((left + right) / 2) - dissipation, floor)

    if order == 1:
        return euler(values)
    if order == 2:
        return (values + euler(euler(values))) / 2
    return values / 3 + 2 / 3 * euler(3 / 4 * values + euler(euler(values)) / 4)
