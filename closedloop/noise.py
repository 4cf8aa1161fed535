"""Distributions of random noise. Draws are independent, between entries and between steps."""

from dataclasses import dataclass

import numpy as np

from closedloop.arrays import Floats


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

    def sample(self, count: int, generator: np.random.Generator) -> Floats:
        return generator.uniform(self.low, self.high, count)

    def __str__(self) -> str:
        return f"uniform on [{self.low:g}, {self.high:g}]"


@dataclass(frozen=True)
class Discrete:
    """Each value's probability is its share of the weights."""

    values: tuple[float, ...]
    weights: tuple[float, ...]

    def sample(self, count: int, generator: np.random.Generator) -> Floats:
        return generator.choice(self.values, count, p=np.divide(self.weights, sum(self.weights)))

    def __str__(self) -> str:
        return f"one of {len(self.values)} values"


Noise = Gaussian | Uniform | Discrete
