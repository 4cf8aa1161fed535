"""Moves that wrap: the mass that lands on a cell is the sum of those that land on its copies, whole periods away."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from abstraction.polytope.images import Pieces
from abstraction.polytope.masses import GAUSSIAN
from abstraction.polytope.problem import Problem
from closedloop.arrays import Floats, Ints
from closedloop.errors import UnsupportedError
from closedloop.rounding import normal_tail
from closedloop.seams import copies_on

type Filled = tuple[Ints, list[np.ndarray], Floats]
"""Each row's length; the targets, lower caps and upper caps of all; and each row's (axis, place) to cut at, or −1."""

_MOST_COPIES = 400
_ROUNDING = 2.0**-22  # of the sums, and of float32


@dataclass(frozen=True, eq=False)
class Copies:
    originals: Pieces
    pieces: Pieces
    """Each original less each count of periods that lets its noise reach the domain. `owner` is the original's row."""
    shifts: Floats
    tails: float
    """At least the mass that goes farther round."""

    @staticmethod
    def of(problem: Problem, originals: Pieces) -> Copies:
        """The originals must be unbounded, or lie about on the circles."""
        (kind, ends, _), stds = problem.noise.density, -ndtri(problem.prune / 4)
        pieces = originals._replace(owner=np.arange(len(originals.owner)))
        shifts, tails, count = np.zeros(pieces.low.shape), 0.0, 1.0
        for axis, circle in problem.scenario.loop.periodic.items():
            least, most = ends[axis]
            if kind[axis] == GAUSSIAN:
                least, most = 1.001 * stds * most * np.array([-1, 1])
                tails += 2 * float(normal_tail(np.array([stds]))[1][0])
            if (count := count * (1 + (most - least) / circle.period)) > _MOST_COPIES or max(
                -least, most
            ) > 1e5 * circle.period:
                raise UnsupportedError("the noise on a periodic state spans too many of its periods. Use simulate.")
            rows, turns = copies_on(circle, pieces.low[:, axis] + least, pieces.high[:, axis] + most)
            pieces, shifts = pieces.take(rows), shifts[rows]
            pieces.low[:, axis], pieces.high[:, axis] = circle.shift(pieces.low[:, axis], pieces.high[:, axis], turns)
            shifts[:, axis] = turns * circle.period
        return Copies(originals, pieces, shifts, tails)

    def add_up(self, filled: Filled, lost: int) -> Filled:
        """The originals' rows, from the copies'. The tails go to the target `lost`."""
        from scipy.sparse import coo_array  # slow to import

        (lengths, (targets, lower, upper), cuts), count = filled, len(self.originals.owner)
        extra = np.arange(count if self.tails else 0)
        places = np.r_[self.pieces.owner.repeat(lengths), extra], np.r_[targets, np.full(len(extra), lost)]
        caps = np.r_[lower + 1j * upper.astype(float), np.full(len(extra), 1j * self.tails)]  # one sort serves both
        sums = coo_array((caps, places), (count, targets.max(initial=lost) + 1)).tocsr()
        lower, upper = sums.data.real * (1 - _ROUNDING), np.minimum(sums.data.imag * (1 + _ROUNDING), 1)
        edges = [sums.indices.astype(np.int32), lower.astype(np.float32), upper.astype(np.float32)]
        return np.diff(sums.indptr).astype(np.int64), edges, self._moved_back(cuts)

    def _moved_back(self, cuts: Floats) -> Floats:
        rows, axes, owners = np.arange(len(cuts)), cuts[:, 0].astype(np.int64), self.pieces.owner
        at = cuts[:, 1] + self.shifts[rows, axes]
        kept = (axes >= 0) & (self.originals.low[owners, axes] < at) & (at < self.originals.high[owners, axes])
        moved = np.full((len(self.originals.owner), 2), -1.0)
        moved[owners[kept]] = np.column_stack([axes, at])[kept]
        return moved
