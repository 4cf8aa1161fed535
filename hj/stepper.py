"""TVD Runge-Kutta steps of φ_t + H = 0 (Shu and Osher, J. Comput. Phys. 77, 1988)."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from closedloop.arrays import Ints
from closedloop.jit import run_threaded
from hj.hamiltonian import Hamiltonian
from hj.kernels import SPARE_ROWS, fill_ghosts, run_stage
from hj.layout import LANES, SLACK
from hj.schemes import GHOSTS, SCHEMES

STAGES = {1: ((0, 0),), 2: ((0, 0), (1, 1 / 2)), 3: ((0, 0), (1, 3 / 4), (1 / 2, 1 / 3))}
"""By order: for each Euler stage, how far into the step it is taken, and the weight that the old values keep."""
_HEADROOM = 4
"""Values stay within this many times their first size. Where the flow comes in over an edge they would otherwise grow
without end, as they do in any loop that a controller keeps stable."""


class Stepper:
    """Holds the values, and moves them on. H is clipped to `limits`, which makes a set only grow or only shrink."""

    def __init__(self, hamiltonian: Hamiltonian, scheme: str, order: int, limits: tuple[float, float]) -> None:
        self.hamiltonian, self.layout = hamiltonian, hamiltonian.layout
        self.buffers = [self.layout.zeros() for _ in range(min(order + 1, 3))]
        self._scheme, self._stages, self._limits = SCHEMES[scheme].code, STAGES[order], limits
        self._gains = np.ones(len(self.layout.shape), self.layout.dtype)
        self._cap = np.inf
        self._local = threading.local()

    @property
    def values(self) -> np.ndarray:
        """A view in the grid's shape. Call `mend_ghosts` after writing to it."""
        return self.layout.interior(self.buffers[0])

    def calibrate(self) -> None:
        """Call this once, on the first values."""
        values, largest = self.values, float(np.finfo(self.layout.dtype).max)
        size = min(max(float(values.max()), -float(values.min()), largest**-0.4), largest**0.9)
        self._cap = _HEADROOM * size
        np.clip(values, -size, size, out=values)
        # WENO5 judges smoothness by slopes, unless their scale would swamp its ε or overflow their eighth power.
        gains = np.clip(1 / self.layout.nodes.spacing, 1 / size, largest**0.125 / (25 * self._cap))
        self._gains[self.layout.lead :] = gains**2

    def mend_ghosts(self) -> None:
        count, _, periodic = self.layout.geometry[-1]
        fill_ghosts(self.buffers[0][SLACK:-SLACK], count, periodic)

    def step(self, length: float, clock: Callable[[float], float], tiles: Ints, check: Callable[[], None]) -> None:
        """Advance the `tiles`. `clock` gives the loop's time at a share of the step."""
        layout, hamiltonian = self.layout, self.hamiltonian
        base = source = self.buffers[0]
        item_ns = 0.15 * layout.tile_size * layout.dtype.itemsize * len(layout.shape)
        for stage, (share, keep) in enumerate(self._stages):
            hamiltonian.move_to(clock(share), check)
            written = _target(stage)
            numbers = np.array([length, keep, *self._limits, self._cap], layout.dtype)
            tables = hamiltonian.tables
            fixed = layout.geometry, self._scheme, self._gains, tables.pool, tables.places, hamiltonian.terms
            arguments = *fixed, hamiltonian.moved_axes, numbers, base, source, self.buffers[written]
            run_threaded(self._run_tiles, len(tiles), tiles, arguments, item_ns=item_ns, check=check)
            source = self.buffers[written]
        self._swap()

    def undo(self) -> None:
        """Take back the last step."""
        self._swap()

    def _swap(self) -> None:
        last = _target(len(self._stages) - 1)
        self.buffers[0], self.buffers[last] = self.buffers[last], self.buffers[0]

    def _run_tiles(self, start: int, stop: int, tiles: Ints, arguments: tuple[Any, ...]) -> None:
        if not hasattr(self._local, "space"):
            width, dtype = -(-self.layout.tile_size // LANES) * LANES, self.layout.dtype
            rows = len(self.layout.shape) + SPARE_ROWS
            space = np.zeros((rows + 2 * GHOSTS + 1) * width + LANES, dtype)
            space = space[-space.ctypes.data % 64 // dtype.itemsize :]  # whole cache lines
            self._local.space = space[: rows * width].reshape(rows, width), space[rows * width :]
        run_stage(tiles[start:stop], *arguments, *self._local.space)


def _target(stage: int) -> int:
    """The buffer that a stage fills. The first holds the values from before the step, and the other two take turns."""
    return 1 + stage % 2
