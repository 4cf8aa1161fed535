"""The expected sum of rewards, shifted and scaled into [0, 1] so that the risk's step serves for it."""

import math

import numpy as np

from abstraction.grid.cells import Cells
from abstraction.grid.image import Bounds
from abstraction.grid.kernels import OUTSIDE
from abstraction.grid.motion import tiles
from abstraction.grid.problem import Problem
from abstraction.grid.values import Payoff
from closedloop.arrays import Floats
from closedloop.decisions import enclose_joined
from closedloop.errors import UnsupportedError
from closedloop.method import Budget
from closedloop.noise import Discrete, Uniform
from closedloop.rounding import EPS


def reward_payoff(problem: Problem, budget: Budget) -> Payoff:
    """A run that has ended is worth `final`, which stands for a sum of 0. Raises if the sum has no bound."""
    loop, question = problem.scenario.loop, problem.scenario.property
    if loop.reward is None:
        raise UnsupportedError("the scenario has no `reward`. Add one, such as `reward: -x**2`.")
    if question.unbounded:
        raise UnsupportedError("the expected reward needs a finite `horizon`. Give one.")
    if not loop.period:
        raise UnsupportedError("the reward is earned once a period. Give the controller a `period` above 0.")
    low, high = tiles(problem).corners()
    if can_leak(problem, budget):
        for axis in set(range(problem.size)) - problem.closed:
            ring = problem.rings.get(axis)
            low[:, axis], high[:, axis] = (ring.low, ring.high) if ring else (-np.inf, np.inf)
    noises = [_support(loop.noise[name]) for name in loop.noise_variables]
    others = np.array([(0, math.ceil(question.horizon)), *noises, *problem.ranges], dtype=float).T
    low, high = (
        np.hstack([corner, np.tile(rest, (len(low), 1))]) for corner, rest in zip((low, high), others, strict=True)
    )
    least, most = enclose_joined(loop.reward, low, high, budget.check)
    loss, profit = (problem.steps * max(float(end), 0.0) * (1 + 1e-9) for end in (-least.min(), most.max()))
    if not loss + profit < 1e100:
        raise UnsupportedError(
            "the `reward` is not bounded on all the states and noise that a run may meet. "
            "Clip it, or end the runs that leave with `stay: domain`."
        )
    gain = 2.0 ** -math.ceil(math.log2(max(loss + profit, 1e-100)) + 1e-9)
    return Payoff(loss * gain, loss * gain, loss * gain, gain=gain)


def can_leak(problem: Problem, budget: Budget) -> bool:
    """Whether the property may leave a run undecided outside the domain."""
    question = problem.scenario.property
    cells = Cells.even(problem, (1,) * problem.size)
    possible = tuple(slice(1, -1) if axis in problem.closed else slice(None) for axis in range(problem.size))
    steps = range(problem.steps + 1 if question.uses_time else 1)
    return any((cells.endings(problem.instant(step), budget)[possible] == OUTSIDE).any() for step in steps)


def as_reward(payoff: Payoff, lower: Floats, upper: Floats) -> Bounds:
    return (lower - payoff.final - 4 * EPS) / payoff.gain, (upper - payoff.final + 4 * EPS) / payoff.gain


def _support(noise: object) -> tuple[float, float]:
    return noise.ends if isinstance(noise, Uniform | Discrete) else (-math.inf, math.inf)
