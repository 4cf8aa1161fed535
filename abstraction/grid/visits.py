"""The images of the cells that sample runs visit. Runs meet the same cells again and again, so each is kept."""

import numpy as np

from abstraction.grid.image import Bounds
from abstraction.grid.motion import Motion
from abstraction.grid.scheme import Scheme
from closedloop.arrays import Floats, Ints
from closedloop.method import Budget


class Images:
    """Each is given as (first and last branch, low and high corner, states)."""

    def __init__(self, scheme: Scheme, budget: Budget) -> None:
        self._scheme, self._budget = scheme, budget
        self._keys, self._kept = np.empty(0, np.int64), np.empty((0, 2, 2, scheme.problem.size))

    def of_points(self, points: Floats, picks: Ints) -> Floats:
        """At the first step."""
        return self._enclose((points, points), picks, 0)

    def of_cells(self, indices: Ints, picks: Ints, step: int) -> Floats:
        """For (states, runs) indices of the domain's cells."""
        cells = self._scheme.cells
        if self._scheme.problem.steps_differ:
            self._keys, self._kept = self._keys[:0], self._kept[:0]
        keys = np.ravel_multi_index((*indices, picks), (*cells.counts, self._scheme.branches.count))
        distinct, new = np.unique(keys, return_index=True)
        if len(new := new[~np.isin(distinct, self._keys)]):
            images = self._enclose(cells.corners(indices[:, new]), picks[new], step)
            places = np.searchsorted(self._keys, keys[new])
            self._keys = np.insert(self._keys, places, keys[new])
            self._kept = np.insert(self._kept, places, images, axis=0)
        return self._kept[np.searchsorted(self._keys, keys)]

    def _enclose(self, corners: Bounds, picks: Ints, step: int) -> Floats:
        image = Motion(self._scheme.problem, self._scheme.branches, corners, picks, step, self._budget).image()
        counts = np.bincount(image.owners)
        rows = np.column_stack([np.cumsum(counts) - counts, np.cumsum(counts) - 1])
        return np.stack([image.low[rows], image.high[rows]], axis=2)
