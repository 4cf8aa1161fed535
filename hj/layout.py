"""How arrays lie in memory, so that the kernels can run long, flat loops for any number of states.

A *row* is a line of nodes along the last axis with ghost nodes at both ends. A *tile* is a few rows that follow each
other, and is one contiguous run: its neighbour along any axis is the same run, shifted by that axis's stride.
A grid of one state gets a leading axis of size 1.
"""

import math
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from closedloop.arrays import Ints
from hj.nodes import Nodes
from hj.schemes import GHOSTS

LANES = 64
"""Loops run on to a multiple of this, so that none ends in scalar code. Every array has room for that."""
SLACK = 2 * LANES
_TILE_BYTES, _SMALL_TILE_BYTES = 16384, 2048


class Layout:
    def __init__(self, nodes: Nodes, dtype: DTypeLike, small_tiles: bool = False) -> None:
        """Small tiles cost a little speed, but let a narrow band skip more."""
        self.nodes = nodes
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.lead = int(len(nodes.shape) == 1)
        self.shape = (1,) * self.lead + nodes.shape
        self.pitch = self.shape[-1] + 2 * GHOSTS
        most_rows = (_SMALL_TILE_BYTES if small_tiles else _TILE_BYTES) // (self.pitch * self.dtype.itemsize)
        self.parts = math.ceil(self.shape[-2] / max(most_rows, 1))
        self.rows = math.ceil(self.shape[-2] / self.parts)
        self.parts = math.ceil(self.shape[-2] / self.rows)
        self.size = math.prod(self.shape[:-1]) * self.pitch + 2 * SLACK
        self.tile_size = self.rows * self.pitch + SLACK

    @cached_property
    def geometry(self) -> Ints:
        """For each axis: the nodes, the stride, and whether it is periodic."""
        periodic = (False,) * self.lead + self.nodes.periodic
        return np.column_stack([self.shape, _strides((*self.shape[:-1], self.pitch)), periodic])

    @property
    def tile_shape(self) -> tuple[int, ...]:
        return (*self.shape[:-2], self.parts)

    @cached_property
    def tiles(self) -> Ints:
        """For each tile: its first row's index on all axes but the last, and the number of its rows."""
        index = np.indices(self.tile_shape).reshape(len(self.tile_shape), -1).T
        index[:, -1] *= self.rows
        return np.ascontiguousarray(np.column_stack([index, np.minimum(self.rows, self.shape[-2] - index[:, -1])]))

    def zeros(self, dtype: DTypeLike | None = None) -> np.ndarray:
        return np.zeros(self.size, dtype or self.dtype)

    def interior(self, flat: np.ndarray) -> np.ndarray:
        """A view of the nodes, in the grid's shape."""
        view = flat[SLACK:-SLACK].reshape(*self.shape[:-1], self.pitch)[..., GHOSTS:-GHOSTS]
        return view[0] if self.lead else view

    def table_shape(self, used: Collection[int]) -> tuple[int, ...]:
        """The shape in which a function of the `used` states is stored: at least one tile."""
        unused = (*(1,) * (len(self.shape) - 2), self.rows)
        return (
            *(self.shape[axis] if axis - self.lead in used else size for axis, size in enumerate(unused)),
            self.pitch,
        )


class Tables:
    """Functions on the grid in one pool. Each is stored only along the states that it depends on."""

    def __init__(self, layout: Layout, uses: Sequence[Collection[int]]) -> None:
        shapes = [layout.table_shape(used) for used in uses]
        starts = np.cumsum([0, *map(math.prod, shapes)])
        self.pool = np.zeros(starts[-1] + SLACK, layout.dtype)
        self.places = np.zeros((len(uses), len(layout.shape)), np.int64)
        """For each table: its strides along all axes but the last, and its start."""
        self.views = []
        for index, (used, shape) in enumerate(zip(uses, shapes, strict=True)):
            strides = [stride * (axis - layout.lead in used) for axis, stride in enumerate(_strides(shape)[:-1])]
            self.places[index] = *strides, starts[index]
            view = self.pool[starts[index] : starts[index + 1]].reshape(shape)[..., GHOSTS:-GHOSTS]
            self.views.append(view[0] if layout.lead else view)


def _strides(shape: tuple[int, ...]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
