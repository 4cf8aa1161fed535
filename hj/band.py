"""The narrow band: values are clipped to ±level, and tiles that are flat there are skipped.

Relabelling the level sets by a rising function moves none of them, so the clip leaves the front's equation as it is.
"""

import numpy as np

from closedloop.arrays import Ints
from closedloop.jit import fused_kernel
from hj.kernels import tile_span
from hj.layout import Layout
from hj.schemes import Real

_FLAT = 0.99
"""The share of the level from which a value counts as clipped. Dissipation leaves tails that never quite end."""


def band_level(values: np.ndarray, cells: int) -> float:
    """How much the values rise over that many cells at the front, where they are steep. Infinite without a front."""
    inside, rise = values <= 0, 0.0
    for axis in range(values.ndim):
        line, within = np.moveaxis(values, axis, 0), np.moveaxis(inside, axis, 0)
        if (crossed := within[1:] != within[:-1]).any():
            rise = max(rise, float(np.quantile(np.abs(line[1:][crossed] - line[:-1][crossed]), 0.9)))
    return cells * rise or np.inf


class Band:
    def __init__(self, layout: Layout, level: float) -> None:
        self.level, self._layout = layout.dtype.type(level), layout
        self._sides = np.zeros(len(layout.tiles), np.int8)
        """For each tile: 1 if it is flat outside the set, −1 if flat inside, and otherwise 0."""
        self._resting = np.zeros_like(self._sides)
        """The side at which a skipped tile stands in every buffer, and 0 for the others."""

    def forget(self) -> None:
        """Call this once the buffers may differ on skipped tiles."""
        self._resting[:] = 0

    def active_tiles(self, buffers: list[np.ndarray], rewritten: bool) -> Ints:
        """The tiles that a front can touch in one step. `rewritten` says that skipped tiles may have changed."""
        tiles, geometry = self._layout.tiles, self._layout.geometry
        looked_at = np.flatnonzero((self._resting == 0) | rewritten)
        _survey(looked_at, tiles, geometry, buffers[0], _FLAT * self.level, self._sides)
        calm = self._sides.reshape(self._layout.tile_shape)
        for axis in range(calm.ndim):
            calm = calm * ((np.roll(calm, 1, axis) == calm) & (np.roll(calm, -1, axis) == calm))
        resting = calm.ravel()
        if len(settling := np.flatnonzero((resting != 0) & (resting != self._resting))):
            for buffer in buffers:
                _flatten(settling, tiles, geometry, resting, self.level, buffer)
        self._resting = resting
        return tiles[resting == 0]


@fused_kernel
def _survey(chosen: Ints, tiles: Ints, geometry: Ints, values: np.ndarray, flat: Real, sides: np.ndarray) -> None:
    for index in chosen:
        start, length = tile_span(tiles[index], geometry)
        run, above, below = values[start : start + length], True, True
        for i in range(length):
            above &= run[i] >= flat
            below &= run[i] <= -flat
        sides[index] = 1 if above else -1 if below else 0


@fused_kernel
def _flatten(chosen: Ints, tiles: Ints, geometry: Ints, sides: np.ndarray, level: Real, out: np.ndarray) -> None:
    for index in chosen:
        start, length = tile_span(tiles[index], geometry)
        out[start : start + length] = level if sides[index] > 0 else -level
