"""The partition as plain arrays, for kernels and for result folders."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from abstraction.polytope.convex import Convex
from abstraction.polytope.noise import Uncertainty
from abstraction.polytope.partition import Partition
from closedloop.arrays import Floats, Ints
from closedloop.rounding import EPS, UNDERFLOW

_STRIPS = 6


class Targets(NamedTuple):
    """A leaf is its bounding box, cut by its slanted faces if it has any."""

    low: Floats
    high: Floats
    children: Ints
    shape: Ints
    """Each node's row in `faces` and `tiles`. Row 0 is for boxes."""
    faces: Floats
    """(shapes, faces, axes + 2): normal·x ≤ offset, rounded outward, and the noise's std across it. 0 pads a row."""
    tiles: Floats
    """(shapes, strips, 4, axes): the corners of boxes that cover the cell, and of disjoint boxes within it."""

    @staticmethod
    def of(partition: Partition) -> Targets:
        size = partition.problem.size
        parts = [_approximate(cell, partition.problem.noise) for cell in partition.shapes.values()]
        faces = np.zeros((1 + len(parts), max((len(part[0]) for part in parts), default=0), size + 2))
        tiles = np.zeros((1 + len(parts), _STRIPS, 4, size))
        for row, (own_faces, own_tiles) in enumerate(parts, start=1):
            faces[row, : len(own_faces)], tiles[row] = own_faces, own_tiles
        shape = np.zeros_like(partition.children)
        shape[list(partition.shapes)] = 1 + np.arange(len(parts))
        return Targets(partition.low, partition.high, partition.children.copy(), shape, faces, tiles)

    def half_spaces(self, nodes: Ints) -> Floats:
        """(nodes, faces, axes + 1): the slanted faces' normals and offsets."""
        return self.faces[self.shape[nodes], :, :-1]


@lru_cache(maxsize=1 << 16)
def _approximate(cell: Convex, noise: Uncertainty) -> tuple[Floats, Floats]:
    low, high = cell.bounds
    planes = np.array([[value / max(map(abs, plane[:-1])) for value in plane] for plane in cell.slanted])
    normals, offsets = planes[:, :-1], -planes[:, -1]
    # Covers the rounding of the planes, and of any sum over them within the cell's box.
    slack = 4 * (len(low) + 4) * EPS * (np.abs(normals) @ np.maximum(-low, high) + np.abs(offsets)) + UNDERFLOW
    faces = np.column_stack([normals, offsets + slack, [noise.std_across(normal) for normal in normals]])

    # Strips across one axis, each shortened along the axis that the faces depend on most.
    order = np.argsort(-np.abs(normals).sum(axis=0) * (high - low))
    along, across = order[0], order[min(1, len(low) - 1)]
    tiles = np.tile([low, high, low, high], (_STRIPS, 1, 1))
    edges = np.linspace(low[across], high[across], _STRIPS + 1).clip(low[across], high[across])
    tiles[:, ::2, across], tiles[:, 1::2, across] = edges[:-1, None], edges[1:, None]
    others = np.where(np.arange(len(low)) == along, 0.0, normals)
    terms = tiles[:, :2, None, :] * others
    for first, room in (
        (0, offsets + slack - terms.min(axis=1).sum(axis=2)),
        (2, offsets - slack - terms.max(axis=1).sum(axis=2)),
    ):
        for slope, left in zip(normals[:, along], room.T, strict=True):
            if not slope:
                tiles[left < 0, first + 1, along] = -np.inf
                continue
            end, narrow = (first + 1, np.minimum) if slope > 0 else (first, np.maximum)
            with np.errstate(over="ignore"):
                tiles[:, end, along] = narrow(tiles[:, end, along], left / slope)
    return faces, tiles


def may_meet(half_spaces: Floats, low: Floats, high: Floats) -> tuple[np.ndarray, np.ndarray]:
    """For boxes within cells' bounding boxes: which may meet their cell, and which lie about wholly in it."""
    normals, offsets = half_spaces[..., :-1], half_spaces[..., -1]
    terms = np.stack([normals * low[:, None], normals * high[:, None]])
    least, most = terms.min(axis=0).sum(axis=2), terms.max(axis=0).sum(axis=2)
    return np.all(least <= offsets, axis=1), np.all(most <= offsets, axis=1)
