"""Random noise in a flow.

Bounded noise counts as a disturbance. Gaussian noise lives in the flow's reserved symbols, which are exact
zero-mean Gaussians with a covariance of at most I/reach². Enclosures hold while each stays in [−1, 1], and the
chance that one does not is charged to the risk. Their effect on the state stays linear, so that a face's mass is known.
"""

from statistics import NormalDist

import numpy as np

from closedloop.arrays import Floats
from closedloop.flow import Flow
from closedloop.noise import Discrete, Gaussian, Uniform
from closedloop.rounding import EPS, UNDERFLOW, tail_bounds
from closedloop.scenario import Loop
from closedloop.zonotope import outward, radius


class Randomness:
    def __init__(self, loop: Loop, steps: int, allowance: float) -> None:
        """`allowance` is the risk that may be charged for tails over the whole run."""
        names, self._size = [*loop.states, *loop.noise_variables], len(loop.states)
        self._low, self._high = np.zeros((2, len(names)))
        columns = [np.zeros((len(names), 0))]
        for name, noise in loop.noise.items():
            row = names.index(name)
            if isinstance(noise, Gaussian):
                columns.append(noise.std * np.eye(len(names))[:, [row]])
            elif isinstance(noise, Uniform | Discrete):
                self._low[row], self._high[row] = noise.ends
            elif name == noise.names[0]:
                columns.append(np.eye(len(names))[:, [names.index(other) for other in noise.names]] @ noise.factor)
        factor = np.hstack(columns)
        self.symbols = self._size + factor.shape[1] if factor.any() else 0
        # A step bounds each new draw, each symbol after compression, and each state's own Gaussian part.
        events = 2 * (self.symbols + self._size)
        self.reach = -NormalDist().inv_cdf(max(allowance / (events * max(steps, 1)), 1e-150))
        self.tail = events * tail_bounds(self.reach)[1] if self.symbols else 0.0
        """Charged at each step."""
        self._factor = factor * self.reach
        self.columns = slice(1 + self._size, 1 + self._size + self.symbols)

    def draw(self, flow: Flow) -> None:
        """Give the noise variables their values for a step."""
        rows = flow.noise_rows
        if rows.stop > rows.start:
            flow.assign(rows, self._low[self._size :], self._high[self._size :])
            self._add_draws(flow, rows, self._factor[self._size :])

    def land(self, flow: Flow) -> None:
        """Add the noise that is named after states, and fold the step's draws into one symbol for each state."""
        size, states = self._size, slice(0, self._size)
        flow.shift(self._low[:size], self._high[:size])
        if not self.symbols:
            return
        self._add_draws(flow, states, self._factor[:size])
        old = np.nan_to_num(flow.zonotopes[:, states, self.columns])
        norms = np.linalg.norm(old, axis=2, keepdims=True) + UNDERFLOW
        # The new symbols are basis @ (old symbols) / stretch, whose covariance is no larger.
        basis = np.linalg.svd(np.nan_to_num(old / norms), full_matrices=False)[2]
        stretch = np.sqrt(radius(basis @ basis.mT).max(axis=1) + 4 * self.symbols**2 * EPS)[:, None, None] * (
            1 + 4 * EPS
        )
        new = old @ basis.mT
        rounding = 4 * (self.symbols + 8) * EPS * (radius(old) + self.symbols * radius(new))
        flow.zonotopes[:, :, self.columns] = 0
        flow.zonotopes[:, states, 1 + size : 1 + 2 * size] = new * stretch
        flow.widen(states, radius(old - new @ basis) + rounding)

        spread, rest = self.split(flow.zonotopes[:, states, 1:])
        centre, reach = flow.zonotopes[:, states, 0], (spread + rest) * (1 + 2 * EPS)
        least, most = outward(centre - reach, centre + reach)
        flow.low[:, states], flow.high[:, states] = (
            np.fmax(flow.low[:, states], least),
            np.fmin(flow.high[:, states], most),
        )

    def split(self, slopes: Floats) -> tuple[Floats, Floats]:
        """Upper bounds on `reach` standard deviations of the Gaussian part, and on the radius of the rest."""
        start, stop = self.columns.start - 1, self.columns.stop - 1
        spread = np.linalg.norm(slopes[..., start:stop], axis=-1) * (1 + (self.symbols + 4) * EPS) + 1e-150
        return spread, (radius(slopes[..., :start]) + radius(slopes[..., stop:])) * (1 + 2 * EPS)

    def _add_draws(self, flow: Flow, rows: slice, factor: Floats) -> None:
        if factor.any():
            block = flow.zonotopes[:, rows, self.columns.start + self._size : self.columns.stop]
            block += factor
            reach = radius(factor) * (1 + 4 * EPS)  # the factor is right to 3 ulp
            flow.widen(rows, EPS * radius(block) + 4 * EPS * reach)
            least, most = outward(flow.low[:, rows] - reach, flow.high[:, rows] + reach)
            np.copyto(flow.low[:, rows], least, where=reach > 0)
            np.copyto(flow.high[:, rows], most, where=reach > 0)
