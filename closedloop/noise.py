"""Distributions of random noise. Draws are independent, between entries and between steps."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from closedloop.arrays import Floats

type Matrix = tuple[tuple[Fraction, ...], ...]


@dataclass(frozen=True)
class Gaussian:
    std: float

    def sample(self, count: int, generator: np.random.Generator) -> Floats:
        return self.std * generator.standard_normal(count)

    def __str__(self) -> str:
        return f"Gaussian, std {self.std:g}"


@dataclass(frozen=True)
class Uniform:
    low: float
    high: float

    @property
    def ends(self) -> tuple[float, float]:
        return self.low, self.high

    def sample(self, count: int, generator: np.random.Generator) -> Floats:
        return generator.uniform(self.low, self.high, count)

    def __str__(self) -> str:
        return f"uniform on [{self.low:g}, {self.high:g}]"


@dataclass(frozen=True)
class Discrete:
    """Each value's probability is its share of the weights."""

    values: tuple[float, ...]
    weights: tuple[float, ...]

    @property
    def ends(self) -> tuple[float, float]:
        return min(self.values), max(self.values)

    def sample(self, count: int, generator: np.random.Generator) -> Floats:
        return generator.choice(self.values, count, p=np.divide(self.weights, sum(self.weights)))

    def __str__(self) -> str:
        return f"one of {len(self.values)} values"


@dataclass(frozen=True, eq=False)
class Correlated:
    """Jointly Gaussian noise with mean 0. A loop lists the one object under each of its `names`."""

    names: tuple[str, ...]
    factor: Floats
    """(names, rank): the noise is `factor @ z` for standard normal z. Each entry is right to 2 ulp."""
    exact: Matrix | None
    """The covariance, or None if `factor` is exact."""

    @cached_property
    def covariance(self) -> Matrix:
        """Exact, symmetric and positive semidefinite."""
        if self.exact:
            return self.exact
        factor = np.array([list(map(Fraction, row)) for row in self.factor])
        return tuple(map(tuple, factor @ factor.T))

    def __str__(self) -> str:
        return "jointly Gaussian"


Noise = Gaussian | Uniform | Discrete | Correlated


def support(noise: Noise) -> tuple[float, float] | None:
    """The interval that holds every draw, if there is one."""
    if isinstance(noise, Uniform | Discrete):
        return noise.ends
    return (0.0, 0.0) if noise == Gaussian(0.0) else None


def usual_range(name: str, noise: Noise, sigmas: float) -> tuple[float, float]:
    """The support of the noise on `name`, where a Gaussian is cut at `sigmas` standard deviations."""
    if isinstance(noise, Correlated):
        noise = Gaussian(float(np.linalg.norm(noise.factor[noise.names.index(name)])))
    return (-sigmas * noise.std, sigmas * noise.std) if isinstance(noise, Gaussian) else noise.ends


def cholesky(matrix: Sequence[Sequence[Fraction]]) -> Floats | None:
    """F with F·Fᵀ = matrix, by exact elimination and then rounded. None unless it is positive semidefinite."""
    rest, columns = [list(row) for row in matrix], []
    for index in range(len(rest)):
        pivot, column = rest[index][index], rest[index]
        if pivot < 0 or (not pivot and any(column)):
            return None
        if pivot:
            columns.append([math.sqrt(entry**2 / pivot) * (1 if entry > 0 else -1) for entry in column])
            rest = [
                [entry - left * right / pivot for entry, right in zip(row, column, strict=True)]
                for row, left in zip(rest, column, strict=True)
            ]
    return np.reshape(columns, (-1, len(rest))).T


def draw(noise: Mapping[str, Noise], count: int, generator: np.random.Generator) -> dict[str, Floats]:
    """`count` values for each name."""
    draws: dict[str, Floats] = {}
    for name, source in noise.items():
        if not isinstance(source, Correlated):
            draws[name] = source.sample(count, generator)
        elif name not in draws:
            joint = source.factor @ generator.standard_normal((source.factor.shape[1], count))
            draws.update(zip(source.names, joint, strict=True))
    return draws
