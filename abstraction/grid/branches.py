"""The branches of one step: a choice of the disturbance, and then a piece of each source of noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist

import numpy as np

from abstraction.grid.spread import Source, window
from closedloop.arrays import Floats
from closedloop.noise import Discrete, Gaussian, Uniform, support
from closedloop.rounding import EPS, normal_tail

MOMENT_ERROR = 1e-6
"""Allowance for a piece's mean and variance, in units of its radius."""

LOW, HIGH, MEAN, RADIUS, VARIANCE, LEAST, MOST = range(7)

_gauss_rule = cache(np.polynomial.legendre.leggauss)


@dataclass(frozen=True, eq=False)
class Branches:
    pieces: Floats
    """(5, pieces, sources). On a piece a source is MEAN + RADIUS·ζ, where |ζ| ≤ 1 has mean 0 and VARIANCE."""
    masses: Floats
    """(2, pieces): lower and upper bounds."""
    lost: float
    """At least the mass that is in no piece."""
    choices: Floats
    """(2, choices, disturbances) corners. The first `covers` of them cover the box, and the rest are points."""
    covers: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.choices.shape[1], self.masses.shape[1]

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @staticmethod
    def of(
        sources: Sequence[Source],
        splits: Sequence[int],
        tail: float,
        covers: Sequence[Floats],
        points: Floats,
        cuts: Sequence[Floats] = (),
    ) -> Branches:
        """Each source in about `splits` pieces, and each disturbance between its edges in `covers` and at `points`.

        `cuts` gives further values at which to split each source.
        """
        cuts = cuts or [np.empty(0)] * len(sources)
        tables = [_split(source, count, tail, more) for source, count, more in zip(sources, splits, cuts, strict=True)]
        picks = _product([np.arange(table.shape[1]) for table in tables]).astype(int)
        joint = np.empty((7, *picks.shape))
        for index, table in enumerate(tables):
            joint[:, :, index] = table[:, picks[:, index]]
        rounding = np.array([[-1], [1]]) * len(tables) * EPS
        masses = joint[LEAST:].prod(axis=2) * (1 + rounding) + [[-1e-300], [1e-300]]
        boxes = np.array([_product([edges[ends] for edges in covers]) for ends in (np.s_[:-1], np.s_[1:])])
        lost = 2 * tail * sum(isinstance(source, Gaussian) for source in sources)
        choices = np.concatenate([boxes, np.array([points, points])], axis=1)
        return Branches(joint[:LEAST], np.maximum(masses, 0), lost, choices, boxes.shape[1])

    def _rounding(self, mixing: Floats) -> Floats:
        """(pieces, rows): the error of `mixing @ sources`. A row that only copies a source has none."""
        copies = ((mixing == 0) | (mixing == 1)).all(axis=1) & (mixing.sum(axis=1) <= 1)
        sizes = np.abs(self.pieces[MEAN]) + self.pieces[RADIUS]
        return (mixing.shape[1] + 8) * EPS * (sizes @ np.abs(mixing).T) * ~copies

    def mixed(self, mixing: Floats) -> tuple[Floats, Floats]:
        """(pieces, rows) corners of `mixing @ sources`."""
        low, high, error = self.pieces[LOW], self.pieces[HIGH], self._rounding(mixing)
        rising, falling = np.maximum(mixing, 0).T, np.minimum(mixing, 0).T
        return low @ rising + high @ falling - error, high @ rising + low @ falling + error

    def mixed_forms(self, mixing: Floats) -> tuple[Floats, Floats, Floats]:
        """The same as a centre, slopes for the sources' ζ, and an error."""
        return self.pieces[MEAN] @ mixing.T, self.pieces[RADIUS][:, None] * mixing, self._rounding(mixing)

    def average(self, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        """From (rows, pieces, columns) bounds in [0, 1] to (rows, columns) bounds on their expectation."""
        (least, most), rounding = self.masses, (self.shape[1] + 8) * EPS
        lost = self.lost + 1e-250 * upper.any(axis=1)  # a product that underflows must not pass for a proved 0
        return (
            np.maximum(np.einsum("cpn,p->cn", lower, least) * (1 - rounding) - 1e-300, 0),
            np.minimum((np.einsum("cpn,p->cn", upper, most) + lost) * (1 + rounding), 1),
        )


def fewest_pieces(source: Source) -> int:
    return sum(weight > 0 for weight in source.weights) if isinstance(source, Discrete) else 1


def chosen_points(ranges: Floats, counts: Sequence[int]) -> Floats:
    """Values of the (disturbances, 2) ranges to try for the lower bound: a lattice or, if that is large, a star."""
    if not len(ranges):
        return np.empty((0, 0))
    low, high = ranges.T
    middle = np.clip(0.5 * low + 0.5 * high, low, high)
    if len(ranges) > 4:
        points = [low, high, *(np.where(np.eye(len(ranges), dtype=bool), end, middle) for end in (low, high))]
    else:
        points = [_product(list(map(np.linspace, low, high, counts, strict=True)))]
    return np.unique(np.clip(np.vstack([middle, *points]), low, high), axis=0)


def _product(axes: Sequence[np.ndarray]) -> Floats:
    return np.array(np.meshgrid(*axes, indexing="ij"), dtype=float).reshape(len(axes), math.prod(map(len, axes))).T


def _split(source: Source, count: int, tail: float, cuts: Floats) -> Floats:
    """The rows from LOW to MOST, with a column for each piece."""
    if (ends := support(source)) and ends[0] == ends[1]:
        source = Discrete(ends[:1], (1.0,))
    if isinstance(source, Discrete):
        values, weights = np.array([pair for pair in zip(source.values, source.weights, strict=True) if pair[1]]).T
        masses, zero = weights / math.fsum(weights), np.zeros(len(values))
        return np.array([values, values, values, zero, zero, masses * (1 - 4 * EPS), masses * (1 + 4 * EPS)])

    shares, weights = _gauss_rule(128)
    shares = 0.5 + 0.5 * shares[:, None]
    if isinstance(source, Uniform):
        edges = np.unique(np.r_[np.linspace(source.low, source.high, count + 1), np.clip(cuts, *source.ends)])
        masses = np.diff(edges) / (source.high - source.low)
        least, most, density = masses * (1 - 4 * EPS), masses * (1 + 4 * EPS), np.ones((1, len(masses)))
    else:
        # Quantiles of a wider Gaussian: short pieces where the mass is, yet some for the rare events.
        reach = window(tail)
        wider = NormalDist(0, reach / 2.8)
        quantiles = np.linspace(wider.cdf(-reach), wider.cdf(reach), count + 1)[1:-1]
        z = np.r_[-reach, [wider.inv_cdf(quantile) for quantile in quantiles], reach]
        z = np.unique(np.r_[z, np.clip(cuts / source.std, -reach, reach)])
        flip = z[:-1] + z[1:] < 0  # to the nearer tail, so that tiny masses do not cancel
        near, far = normal_tail(np.where(flip, -z[1:], z[:-1])), normal_tail(np.where(flip, -z[:-1], z[1:]))
        least, most = np.maximum(near[0] - far[1], 0) * (1 - 2 * EPS), (near[1] - far[0]) * (1 + 2 * EPS)
        edges, density = z * source.std, np.exp(-0.5 * (z[:-1] + shares * np.diff(z)) ** 2)
    low, high = edges[:-1], edges[1:]
    weights = weights[:, None] * density / (weights[:, None] * density).sum(axis=0)
    middle = (weights * shares).sum(axis=0)
    mean = low + middle * (high - low)
    # The last term keeps the mean's own rounding within MOMENT_ERROR of the radius.
    radius = np.maximum(high - mean, mean - low) + 16 * EPS / MOMENT_ERROR * np.maximum(-low, high)
    variance = (weights * (shares - middle) ** 2).sum(axis=0) * ((high - low) / radius) ** 2
    return np.array([low, high, mean, radius, variance, least, most])
