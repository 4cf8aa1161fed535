"""Where one step or period can take a box, whatever the disturbance and the noise do."""

from fractions import Fraction

import numpy as np

from closedloop.arrays import Bools, Floats
from closedloop.enclose import enclose
from closedloop.errors import UnsupportedError
from closedloop.initial import START
from closedloop.method import Budget
from closedloop.noise import support
from closedloop.scenario import Scenario
from closedloop.step import step_boxes


def images(
    scenario: Scenario, low: Floats, high: Floats, period: Fraction, budget: Budget
) -> tuple[Floats, Floats, Bools]:
    """Corners of the images of (n, states) boxes, and which runs of a `rate` plant may fail on the way."""
    loop, ranges = scenario.loop, {}
    for name, noise in loop.noise.items():
        if not (ends := support(noise)):
            raise UnsupportedError(f"the noise on `{name}` is unbounded, so no bounded set is invariant. Use grid.")
        ranges[name] = ends
    least, most = np.reshape([ranges[name] for name in loop.noise_variables], (-1, 2)).T
    if loop.continuous:
        variables = (least, most) if len(least) else None
        lower, upper, fates = step_boxes(scenario, low, high, START, period, budget, noise=variables)
        may_fail = fates.may_fail
    else:
        sides = zip((low, high), (least, most), loop.disturbance_box, strict=True)
        first, last = (
            np.hstack([side, np.tile(np.r_[0.0, drawn, chosen], (len(low), 1))]) for side, drawn, chosen in sides
        )
        lower, upper = enclose(loop.dynamics, first, last, budget.check)
        may_fail = np.zeros(len(low), bool)
    for axis, name in enumerate(loop.states):
        if any(ends := ranges.get(name, (0.0, 0.0))):
            with np.errstate(over="ignore"):
                lower[:, axis] = np.nextafter(lower[:, axis] + ends[0], -np.inf)
                upper[:, axis] = np.nextafter(upper[:, axis] + ends[1], np.inf)
    return lower, upper, may_fail
