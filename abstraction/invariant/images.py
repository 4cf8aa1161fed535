"""Where one step or period can take a box, whatever the disturbance and the noise do."""

from collections.abc import Mapping
from fractions import Fraction

import numpy as np

from closedloop.arrays import Bools, Floats, Ints
from closedloop.decisions import enclose_apart
from closedloop.errors import UnsupportedError
from closedloop.initial import START
from closedloop.method import Budget
from closedloop.noise import Noise, support
from closedloop.scenario import Loop, Scenario
from closedloop.step import step_boxes
from closedloop.zonotope import Corners, outward


def supports(noise: Mapping[str, Noise]) -> dict[str, tuple[float, float]]:
    """Raises if some noise is unbounded."""
    ranges = {}
    for name, source in noise.items():
        if not (ends := support(source)):
            raise UnsupportedError(f"the noise on `{name}` is unbounded, so no bounded set holds every run. Use grid.")
        ranges[name] = ends
    return ranges


def with_noise(loop: Loop, noise: Mapping[str, Noise], low: Floats, high: Floats) -> Corners:
    """(n, states) boxes, widened by all that the noise named after states can add."""
    ranges = supports(noise)
    least, most = np.transpose([ranges.get(name, (0.0, 0.0)) for name in loop.states])
    with np.errstate(over="ignore"):
        lower, upper = outward(low + least, high + most)
    is_moved = (least != 0) | (most != 0)
    return np.where(is_moved, lower, low), np.where(is_moved, upper, high)


def images(
    scenario: Scenario, low: Floats, high: Floats, period: Fraction, budget: Budget
) -> tuple[Ints, Floats, Floats, Bools]:
    """The images of (n, states) boxes, one for each way in which the loop's decisions can go.

    Returns each image's box, its corners, and whether a run of a `rate` plant may fail on the way there.
    """
    loop, ranges = scenario.loop, supports(scenario.loop.noise)
    least, most = np.reshape([ranges[name] for name in loop.noise_variables], (-1, 2)).T
    if loop.continuous:
        variables = (least, most) if len(least) else None
        owners, lower, upper, fates, *_ = step_boxes(scenario, low, high, START, period, budget, noise=variables)
        may_fail = fates.may_fail
    else:
        sides = zip((low, high), (least, most), loop.disturbance_box, strict=True)
        first, last = (
            np.hstack([side, np.tile(np.r_[0.0, drawn, chosen], (len(low), 1))]) for side, drawn, chosen in sides
        )
        owners, lower, upper = enclose_apart(loop.dynamics, first, last, budget.check)
        may_fail = np.zeros(len(owners), bool)
    return owners, *with_noise(loop, loop.noise, lower, upper), may_fail
