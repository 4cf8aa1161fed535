"""A loop's noise, sorted into the part that the grid integrates exactly and the part that it splits into pieces."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from statistics import NormalDist

import numpy as np

from abstraction.grid.thresholds import as_discrete
from closedloop.arrays import Floats
from closedloop.errors import UnsupportedError
from closedloop.noise import Correlated, Discrete, Gaussian, Noise, Uniform, cholesky
from closedloop.rounding import EPS
from closedloop.scenario import Loop

Source = Gaussian | Uniform | Discrete


def window(tail: float) -> float:
    """How many σ leave less than `tail` beyond them, on one side."""
    return 0.01 - NormalDist().inv_cdf(tail)


@dataclass(frozen=True)
class Spread:
    """Symmetric noise that is added to one state, independent of all else: Gaussian, uniform or none."""

    std: float = 0.0
    """If it is Gaussian."""
    half: float = 0.0
    """If it is uniform: on [−half, half]."""
    doubt: float = 0.0
    """How far its ends, or the edges of the cells that it lands in, may be off."""

    @property
    def scale(self) -> float:
        return self.std or 0.5 * self.half

    def reach(self, tail: float) -> float:
        """A distance with at most `tail` beyond it."""
        return (window(tail) * self.std if self.std else self.half) + 4 * self.doubt

    def misfit(self, edges: Floats, tail: float) -> float:
        """The relative error that `doubt` gives a Gaussian integral over a cell, within the window."""
        if not self.doubt:
            return 0.0
        return 4 * self.doubt * (1 / max(float(np.diff(edges).min()), 1e-300) + (window(tail) + 5) / self.std)

    @property
    def law(self) -> tuple[float, float, float]:
        """For kernels."""
        return float(self.std), self.half, self.doubt

    def sample(self, count: int, generator: np.random.Generator, stretch: float) -> tuple[Floats, Floats]:
        """Draws that reach `stretch` times as far into a Gaussian's tails, and the weights that make up for it."""
        if not self.std:
            return generator.uniform(-self.half, self.half, count), np.ones(count)
        z = generator.standard_normal(count)
        return self.std * stretch * z, stretch * np.exp(0.5 * (1 - stretch**2) * z**2)


@dataclass(frozen=True, eq=False)
class Randomness:
    """The noise on the states and then the noise variables is `mixing @ sources`, and the `spreads` on top."""

    spreads: tuple[Spread, ...]
    sources: tuple[Source, ...]
    """Independent."""
    mixing: Floats
    """Each entry is right to 2 ulp."""

    @staticmethod
    def of(loop: Loop) -> Randomness:
        names = [*loop.states, *loop.noise_variables]
        spreads = dict.fromkeys(loop.states, Spread())
        sources: list[Source] = []
        columns = []

        def add(source: Source, weights: dict[str, float]) -> None:
            sources.append(source)
            columns.append([weights.get(name, 0.0) for name in names])

        for name, noise in loop.noise.items():
            if isinstance(noise, Correlated):
                if name == noise.names[0]:
                    stds, factor = _separate(noise, loop.states)
                    spreads.update((state, Spread(std)) for state, std in stds.items())
                    for column in factor.T:
                        add(Gaussian(1.0), dict(zip(noise.names, column, strict=True)))
            elif not isinstance(noise, Source):
                raise UnsupportedError(f"the grid does not know the noise of `{name}`. Use the simulate method.")
            elif name in spreads and isinstance(noise, Gaussian):
                spreads[name] = Spread(noise.std)
            elif name in spreads and isinstance(noise, Uniform) and _has_width(noise):
                middle, size = 0.5 * noise.low + 0.5 * noise.high, max(-noise.low, noise.high)
                spreads[name] = Spread(half=0.5 * noise.high - 0.5 * noise.low, doubt=4 * EPS * size)
                if middle:
                    add(Discrete((middle,), (1.0,)), {name: 1.0})
            elif name not in spreads and isinstance(noise, Uniform):
                add(as_discrete(loop, name, noise), {name: 1.0})
            elif noise != Gaussian(0.0):
                add(noise, {name: 1.0})
        return Randomness(tuple(spreads.values()), tuple(sources), np.reshape(columns, (-1, len(names))).T)

    @property
    def gaussians(self) -> int:
        """How many parts of the noise have tails."""
        spread = sum(spread.std > 0 for spread in self.spreads)
        return spread + sum(isinstance(source, Gaussian) for source in self.sources)

    @property
    def is_random(self) -> bool:
        return bool(self.sources) or any(spread.scale for spread in self.spreads)


def sources_of(noise: Mapping[str, Noise], names: Sequence[str]) -> tuple[tuple[Source, ...], Floats]:
    """Independent sources, and the (names, sources) matrix that makes the noise of them. Entries are right to 2 ulp."""
    sources: list[Source] = []
    columns = []
    for name, law in noise.items():
        if not isinstance(law, Correlated):
            sources.append(law)
            columns.append([float(other == name) for other in names])
        elif name == law.names[0]:
            for column in law.factor.T:
                sources.append(Gaussian(1.0))
                columns.append([dict(zip(law.names, column, strict=True)).get(other, 0.0) for other in names])
    return tuple(sources), np.reshape(columns, (-1, len(names))).T


def _has_width(noise: Uniform) -> bool:
    return 1e100 > noise.high - noise.low > max(1e-9 * abs(noise.low), 1e-100)


def _separate(noise: Correlated, states: tuple[str, ...]) -> tuple[dict[str, float], Floats]:
    """Write the covariance exactly as D + F·Fᵀ, with the diagonal D on the states a large share of their variance."""
    variances = [noise.covariance[index][index] * (name in states) for index, name in enumerate(noise.names)]

    def rest(share: float) -> tuple[list[float], Floats | None]:
        stds = [math.sqrt(share * variance) for variance in variances]
        matrix = [list(row) for row in noise.covariance]
        for index, std in enumerate(stds):
            matrix[index][index] -= Fraction(std) ** 2
        return stds, cholesky(matrix)

    low, high = 0.0, 1.0
    for _ in range(30):
        middle = 0.5 * (low + high)
        low, high = (low, middle) if rest(middle)[1] is None else (middle, high)
    stds, factor = rest(low)
    assert factor is not None
    return {name: std for name, std in zip(noise.names, stds, strict=True) if std}, factor
