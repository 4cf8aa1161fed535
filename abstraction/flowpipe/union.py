"""A lower bound on the chance that at least one of many correlated Gaussians passes its threshold."""

import numpy as np

from closedloop.arrays import Floats
from closedloop.rounding import normal_tail

_MOST_EVENTS, _MOST_NEW = 1000, 100
_CORRELATIONS = (0.02, 0.15, 0.3, 0.5, 0.7, 0.85)


class Events:
    """The likeliest of the events u @ g > depth, for unit vectors u and the flow's symbols g at some step.

    The covariances are those that standard symbols would give.
    """

    def __init__(self, symbols: int) -> None:
        self._depths, self._covariance = np.empty(0), np.empty((0, 0))
        self._vectors = np.empty((0, symbols))
        """Each event's covariance with the present symbols."""

    def add(self, depths: Floats, vectors: Floats) -> None:
        bar = self._depths.max() if len(self._depths) == _MOST_EVENTS else 40
        new = np.argsort(depths)[: min(int(np.sum(depths < bar)), _MOST_NEW)]
        if len(new):
            self._vectors = np.vstack([self._vectors, vectors[new]])
            across = self._vectors @ vectors[new].T
            covariance = np.block([[self._covariance, across[: -len(new)]], [across.T]])
            self._depths = np.r_[self._depths, depths[new]]
            kept = np.argsort(self._depths)[:_MOST_EVENTS]
            self._depths, self._vectors = self._depths[kept], self._vectors[kept]
            self._covariance = covariance[kept][:, kept]

    def mix(self, mixing: Floats) -> None:
        """The first symbols become `mixing` times the old ones, and the rest are drawn afresh."""
        self._vectors = np.pad(self._vectors @ mixing.T, ((0, 0), (0, mixing.shape[1] - len(mixing))))

    def chance(self, floor: float) -> float:
        """`floor` is the least that the deviation of the symbols, in any direction, may really be."""
        doubt = 8 * (1 - floor) + 1e-9
        return max(_equicorrelated(self._apart(most - doubt), most) for most in _CORRELATIONS)

    def _apart(self, most: float) -> Floats:
        """The depths of some events of which no two are correlated by more than `most`."""
        is_free, chosen = np.ones(len(self._depths), bool), []
        for index in range(len(is_free)):
            if is_free[index]:
                chosen.append(index)
                is_free &= self._covariance[index] <= most
        return self._depths[chosen]


def _equicorrelated(depths: Floats, correlation: float) -> float:
    """By Slepian's lemma, no event is likeliest if every pair has the full correlation.

    The events are then independent given their common part, and grow likelier with it: so a left sum errs low.
    """
    edges = np.arange(-6, 12, 1 / 32)
    below, above = normal_tail(edges)
    slices = np.maximum(below[:-1] - above[1:], 0)
    each = normal_tail((depths[:, None] - np.sqrt(correlation) * edges[:-1]) / np.sqrt(1 - correlation) + 1e-9)[0]
    return float(slices @ -np.expm1(np.log1p(-each).sum(axis=0))) * (1 - 1e-9)
