"""Enclosures of where boxes go."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from abstraction.grid.rings import Ring, cut
from closedloop.arrays import Bools, Floats, Ints
from closedloop.rounding import EPS
from closedloop.specification import Fates

type Bounds = tuple[Floats, Floats]
"""Lower, then upper."""


class Affine(NamedTuple):
    """Within `remainder` of centre + slopes·ξ + jitter·ζ, for the place ξ in the box and the sources' ζ."""

    centre: Floats
    slopes: Floats
    jitter: Floats
    remainder: Floats
    variances: Floats
    """Of each ζ. The remainder covers the error in their means and variances."""

    def without_jitter(self, owners: Ints) -> Affine:
        """A row that shares its box may hold for only some ζ. It cannot use their mean, so it takes their worst."""
        rows: Bools = (np.bincount(owners)[owners] > 1)[:, None]
        if not self.jitter.size or not rows.any():
            return self
        worst = (self.remainder + np.abs(self.jitter).sum(axis=2)) * (1 + 1e-12)
        jitter = np.where(rows[..., None], 0.0, self.jitter)
        return self._replace(jitter=jitter, remainder=np.where(rows, worst, self.remainder))


class Image(NamedTuple):
    """Rows of corners. Each state of a box goes into one of the box's rows."""

    owners: Ints
    """Each row's box, in order."""
    low: Floats
    high: Floats
    affine: Affine | None = None
    fates: Fates | None = None
    """Along the way, for a `rate` plant."""
    tube: Bounds | None = None
    """The corners of that way."""

    def wrapped(self, rings: Mapping[int, Ring]) -> Image:
        """With a row for each side of a seam."""
        rows, low, high, offsets = cut(rings, self.low, self.high)
        if form := self.affine:
            form = Affine(*(part[rows] for part in form))
            error = np.where(offsets == 0, 0.0, 2 * EPS * (np.abs(form.centre) + np.abs(offsets)))
            remainder = np.where(np.isnan(offsets), np.inf, (form.remainder + error) * (1 + 2 * EPS))
            form = form._replace(centre=form.centre - np.nan_to_num(offsets), remainder=remainder)
            form = form.without_jitter(rows)
        fates, tube = self.fates and Fates(*(fate[rows] for fate in self.fates)), self.tube
        return Image(self.owners[rows], low, high, form, fates, tube and (tube[0][rows], tube[1][rows]))
