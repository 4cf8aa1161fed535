"""The loop's uncertainty, in the three forms that the abstraction takes.

Gaussian and uniform noise that is added to a state has a *density*, whose masses are closed forms. All other noise
is an input of the graph, and is cut into boxes of known probability, the *outcomes*. The disturbance is an input
too, and its *choices* are boxes that cover its range, and its corners.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice, pairwise, product

import numpy as np
from scipy.special import ndtr, ndtri

from abstraction.polytope.masses import FLAT, GAUSSIAN, UNIFORM, Density, gaussian_mass, uniform_mass
from closedloop.arrays import Bools, Floats
from closedloop.boxes import Boxes
from closedloop.errors import UnsupportedError
from closedloop.noise import Correlated, Discrete, Gaussian, Noise, Uniform, support
from closedloop.rounding import EPS
from closedloop.scenario import Loop, Scenario

MAX_OUTCOMES = 4096
type _Sources = Mapping[tuple[str, ...], Noise]
type _Intervals = tuple[Floats, Floats, Floats]
"""Low ends, high ends, and lower bounds on the probabilities."""


@dataclass(frozen=True, eq=False)
class Cases:
    """Every pair of a choice and an outcome, as a box of the graph's inputs after the states and the time."""

    low: Floats
    """(choices, outcomes, inputs)"""
    high: Floats
    weights: Floats
    """Lower bounds on the outcomes' probabilities. The rest of the mass is undecided."""

    def middle(self) -> Cases:
        """One case in the middle of all, to measure slopes at."""
        point = 0.5 * (self.low.min(axis=(0, 1), keepdims=True) + self.high.max(axis=(0, 1), keepdims=True))
        return Cases(point, point, np.ones(1))


class Uncertainty:
    def __init__(self, loop: Loop) -> None:
        self._loop, size = loop, len(loop.states)
        self._covariance = np.full((size, size), Fraction(0))
        kind, ends = np.full(size, FLAT), np.zeros((size, 2))
        self._inputs: dict[tuple[str, ...], Noise] = {}
        for name, source in loop.noise.items():
            source = _plain(source)
            names = _members(name, source)
            is_singular = isinstance(source, Correlated) and source.factor.shape[1] < len(names)
            if isinstance(source, Discrete) or is_singular or not {*names} <= {*loop.states}:
                self._inputs[names] = source
                continue
            axes = [loop.states.index(member) for member in names]
            if isinstance(source, Uniform):
                kind[axes], ends[axes] = UNIFORM, (source.low, source.high)
            else:
                kind[axes] = GAUSSIAN
                block = source.covariance if isinstance(source, Correlated) else Fraction(source.std) ** 2
                self._covariance[np.ix_(axes, axes)] = block
        self.density = Density(kind, ends, self._eliminate(kind, ends))
        self.shifted = [name for names in self._inputs for name in names if name in loop.states]
        """The states whose added noise is an input of the graph, after the loop's own inputs."""

    def _eliminate(self, kind: np.ndarray, ends: Floats) -> Floats:
        """Fill in the Gaussians' stds, and regress each on the earlier ones, exactly."""
        rest, residuals = self._covariance.copy(), np.eye(len(kind), dtype=int) * Fraction(1)
        for axis in np.flatnonzero(kind == GAUSSIAN):
            ends[axis] = _root(rest[axis, axis]), _root(self._covariance[axis, axis])
            share = rest[axis + 1 :, axis, None] / rest[axis, axis]
            residuals[axis + 1 :] -= share * residuals[axis]
            rest[axis + 1 :] -= share * rest[axis]
        coupling = -np.tril(residuals, -1).astype(float)
        return coupling if coupling.any() else np.empty((0, 0))

    @property
    def dense_axes(self) -> Bools:
        return self.density.kind != FLAT

    @property
    def is_random(self) -> bool:
        return self._loop.is_random

    @property
    def has_tails(self) -> bool:
        return has_tails(self._inputs.values())

    @property
    def spread(self) -> Floats:
        """The density's standard deviation on each axis."""
        kind, ends, _ = self.density
        return np.where(kind == UNIFORM, (ends[:, 1] - ends[:, 0]) / math.sqrt(12), ends[:, 1])

    def is_dense(self, plane: Sequence[int]) -> bool:
        return any(slope and dense for slope, dense in zip(plane, self.dense_axes.tolist(), strict=False))

    def std_across(self, normal: Floats) -> float:
        """Of normal·noise, to an ulp; 0 unless that is Gaussian."""
        if np.any(normal[self.density.kind == UNIFORM]):
            return 0.0
        exact = np.array([Fraction(value) for value in normal])
        return _root(exact @ self._covariance @ exact)

    def cases(self, cells_per_axis: float, tail: float) -> Cases:
        """About as fine as the partition. Each Gaussian leaves `tail` undecided on each side."""
        loop, level = self._loop, 2 ** round(math.log2(max(cells_per_axis, 8)))
        axes = sum(_rank(source) for source in self._inputs.values())
        count = max(int(min(level, (32 if self.dense_axes.any() else 256) ** (1 / max(axes, 1)) + 1e-9)), 2)
        names = [*loop.noise_variables, *(f"+{name}" for name in loop.disturbance), *self.shifted]
        low, high, weights = _joint(self._inputs, names, count, tail)
        weights = weights if self.is_random else np.ones(1)
        choices = self._choices(level)
        low, high = (np.tile(ends, (len(choices[0]), 1, 1)) for ends in (low, high))
        columns = [names.index(f"+{name}") for name in loop.disturbance]
        low[..., columns], high[..., columns] = (ends[:, None] for ends in choices)
        return Cases(low, high, weights)

    def _choices(self, level: int) -> tuple[Floats, Floats]:
        ranges = list(self._loop.disturbance.values())
        wide = sum(low < high for low, high in ranges)
        if not wide:
            return np.reshape([low for low, _ in ranges], (1, -1)), np.reshape([low for low, _ in ranges], (1, -1))
        count = int(min(max(level // 16, 1), 16 ** (1 / wide) + 1e-9)) if self.is_random else 1
        pieces = Boxes.grid([np.linspace(low, high, 1 + (count if low < high else 1)) for low, high in ranges])
        corners = list(islice(product(*map(dict.fromkeys, ranges)), 16))
        low, high = (np.vstack([ends, corners]) for ends in pieces.corners())
        return low, high


def start_outcomes(scenario: Scenario, count: float, tail: float) -> _Intervals:
    """About `count` boxes of what a random start adds, as (outcomes, states) corners."""
    noise = scenario.initial.noise
    sources = {_members(name, source): _plain(source) for name, source in noise.items()}
    each = (min(count, MAX_OUTCOMES) / _size(sources, 1)) ** (1 / max(sum(map(_rank, sources.values())), 1))
    return _joint(sources, scenario.loop.states, max(int(each), 2), tail)


def _members(name: str, source: Noise) -> tuple[str, ...]:
    return source.names if isinstance(source, Correlated) else (name,)


def _plain(source: Noise) -> Noise:
    return Discrete((source.low,), (1.0,)) if isinstance(source, Uniform) and source.low == source.high else source


def _size(sources: _Sources, count: int) -> int:
    sizes = (len(noise.values) if isinstance(noise, Discrete) else count ** _rank(noise) for noise in sources.values())
    return math.prod(sizes)


def _joint(sources: _Sources, names: Sequence[str], count: int, tail: float) -> _Intervals:
    """Every combination of the sources' outcomes, as (outcomes, names) corners. Other names are 0."""
    if _size(sources, count) > MAX_OUTCOMES:
        raise UnsupportedError(f"the noise has more than {MAX_OUTCOMES:,} joint outcomes. Use fewer entries.")
    low, high, weights = np.zeros((1, len(names))), np.zeros((1, len(names))), np.ones(1)
    for members, source in sources.items():
        least, most, masses = _outcomes(source, count, tail)
        columns, repeats = [names.index(name) for name in members], (len(weights), 1)
        low, high = low.repeat(len(masses), axis=0), high.repeat(len(masses), axis=0)
        low[:, columns], high[:, columns] = np.tile(least, repeats), np.tile(most, repeats)
        weights = np.outer(weights, masses).ravel() * (1 - 2 * EPS)
    return low, high, weights


def unclaimed(weights: Floats) -> float:
    """At least the probability that belongs to none of the outcomes with these weights."""
    return 0.0 if weights[0] == 1 else float(1 - weights.sum() + (len(weights) + 4) * EPS)


def average(lower: Floats, upper: Floats, weights: Floats, has_tails: bool) -> tuple[Floats, Floats]:
    """Bounds on the mean of a risk, from (..., outcomes) bounds on it in each outcome."""
    least, most = lower @ weights, upper @ weights
    if rest := unclaimed(weights):
        rounding = (len(weights) + 2) * EPS
        least, most = least * (1 - rounding), np.minimum((most + rest) * (1 + rounding), 1)
    return least, most if has_tails else np.minimum(most, upper.max(axis=-1))  # a mean is at most the largest value


def has_tails(sources: Iterable[Noise]) -> bool:
    """Whether the noise can do more than its outcomes cover."""
    return not all(map(support, sources))


def _root(variance: Fraction) -> float:
    """Exact for the square of a float, however small."""
    shift = (variance.denominator.bit_length() - variance.numerator.bit_length()) // 2 + 80
    scale = Fraction(2) ** shift
    return float(math.isqrt(int(variance * scale**2)) / scale)


def _rank(source: Noise) -> int:
    """How many axes must be cut into intervals."""
    if isinstance(source, Correlated):
        return source.factor.shape[1]
    return 0 if isinstance(source, Discrete) or source == Gaussian(0.0) else 1


def _outcomes(source: Noise, count: int, tail: float) -> _Intervals:
    """Boxes as (outcomes, names) corners."""
    if isinstance(source, Discrete):
        weights, total = np.array(source.weights), sum(map(Fraction, source.weights))
        values = np.array(source.values)[weights > 0, None]
        return values, values, weights[weights > 0] / float(total) * (1 - 2 * EPS)
    if isinstance(source, Uniform):
        edges = np.linspace(source.low, source.high, count + 1)
        masses = [uniform_mass(a, b, 0.0, 0.0, source.low, source.high)[0] for a, b in pairwise(edges)]
        return edges[:-1, None], edges[1:, None], np.array(masses)
    factor = source.factor if isinstance(source, Correlated) else np.full((1, _rank(source)), source.std)
    if not factor.size:
        return np.zeros((1, len(factor))), np.zeros((1, len(factor))), np.ones(1)
    # Widths that go as 1/√density make the sum of mass × width least.
    beyond = ndtr(ndtri(tail) / math.sqrt(2))
    edges = math.sqrt(2) * ndtri(np.linspace(0, 1, count + 1).clip(beyond, 0.5))
    edges = edges - edges[::-1]
    masses = [gaussian_mass(a, b, 0.0, 0.0, 1.0)[0] for a, b in pairwise(edges)]
    places = np.array(list(product(range(count), repeat=factor.shape[1])))
    ends = np.stack([edges[places], edges[places + 1]])[:, :, None] * factor
    slack = (factor.shape[1] + 8) * EPS * np.abs(ends).sum(axis=(0, 3))
    weights = np.prod(np.array(masses)[places], axis=1) * (1 - factor.shape[1] * EPS)
    return ends.min(axis=0).sum(axis=2) - slack, ends.max(axis=0).sum(axis=2) + slack, weights
