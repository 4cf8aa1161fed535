"""Bounds on a value in [0, 1] over boxes, and what a run is worth when it ends."""

from dataclasses import dataclass

import numpy as np

from abstraction.grid import kernels
from closedloop.arrays import Bools, Floats, Ints
from closedloop.jit import run_threaded
from closedloop.rounding import EPS
from closedloop.specification import Fates

NO_PLANES = np.empty((2, 0, 0))


@dataclass(frozen=True, eq=False)
class Values:
    lower: Floats
    upper: Floats
    planes: Floats | None = None
    """(2, 1 + states, ...): a lower and an upper affine bound, as a centre and slopes for ξ in [−1, 1]."""

    @staticmethod
    def filled(shape: tuple[int, ...], lower: float, upper: float, slopes: int) -> Values:
        planes = np.zeros((2, 1 + slopes, *shape)) if slopes else None
        if planes is not None:
            planes[0, 0], planes[1, 0] = lower, upper
        return Values(np.full(shape, lower), np.full(shape, upper), planes)

    def write(self, where: tuple[slice | Ints, ...], part: Values) -> None:
        """Copy in flat values."""
        shape = self.lower[where].shape
        self.lower[where], self.upper[where] = part.lower.reshape(shape), part.upper.reshape(shape)
        if self.planes is not None and part.planes is not None:
            self.planes[:, :, *where] = part.planes.reshape(2, -1, *shape)

    def joined(self, owners: Ints) -> Values:
        """Flat bounds for boxes that may be in any of their rows. `owners` gives each row's box, in order."""
        is_first = np.diff(owners, prepend=-1) > 0
        if is_first.all():
            return self
        firsts = np.flatnonzero(is_first)
        lower, upper = np.minimum.reduceat(self.lower, firsts), np.maximum.reduceat(self.upper, firsts)
        if self.planes is None:
            return Values(lower, upper)
        # The rows of a box share their mean slopes, and pay for the difference.
        counts = np.diff(firsts, append=len(owners))
        planes, shared = self.planes[..., firsts], counts > 1
        rows, counts = self.planes[..., shared[owners]], counts[shared]
        firsts = np.cumsum(counts) - counts
        slopes = np.add.reduceat(rows[:, 1:], firsts, axis=2) / counts
        error = np.abs(rows[:, 1:] - np.repeat(slopes, counts, axis=2)).sum(axis=1)
        error += 16 * EPS * (error + np.abs(rows[:, 0]))
        centres = np.minimum.reduceat(rows[0, 0] - error[0], firsts), np.maximum.reduceat(rows[1, 0] + error[1], firsts)
        is_better = np.array([centres[0] > lower[shared], centres[1] < upper[shared]])
        planes[:, 0, shared] = np.where(is_better, centres, [lower[shared], upper[shared]])
        planes[:, 1:, shared] = np.where(is_better[:, None], slopes, 0.0)
        return Values(lower, upper, planes)


@dataclass(frozen=True)
class Payoff:
    """The value of a run that ends in each way. The defaults make the value the risk."""

    final: float
    """At the horizon."""
    failed: float = 1.0
    arrived: float = 0.0
    outside: tuple[float, float] = (0.0, 1.0)
    """Bounds for a run that is undecided outside the domain."""
    is_whole: bool = False
    """Whether the value is 0 or 1, so that anything above 0 rounds up."""
    gain: float = 0.0
    """The value of a unit of reward, a power of 2. With one, the bounds hold for every disturbance."""

    def settle(self, values: Values, endings: np.ndarray) -> None:
        """Turn bounds on the value of going on into bounds on the value, in place."""
        planes = NO_PLANES if values.planes is None else values.planes.reshape(2, -1, endings.size)
        worths = (self.failed, self.arrived, *self.outside)
        arguments = (endings.ravel(), worths, self.is_whole, values.lower.reshape(-1), values.upper.reshape(-1), planes)
        run_threaded(kernels.settle, endings.size, *arguments, item_ns=2 + 2 * planes.shape[1])


def endings(fates: Fates, within: Bools) -> np.ndarray:
    """For each box, the kernel's flags for the ways in which its runs may go on or end."""
    going = ~(fates.must_fail | fates.must_arrive)
    ways = (
        (going, kernels.GOES_ON),
        (fates.may_fail, kernels.FAILS),
        (fates.may_arrive & ~fates.must_fail, kernels.ARRIVES),
    )
    flags = np.zeros(np.broadcast_shapes(within.shape, *(fate.shape for fate in fates)), np.uint8)
    for where, flag in ways:
        flags |= where * np.uint8(flag)
    flags[np.broadcast_to(~(within | fates.is_decided), flags.shape)] = kernels.OUTSIDE
    return flags
