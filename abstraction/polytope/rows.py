"""The transition graph as arrays: for each box of means, an upper and a lower cap on the move into each cell."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from abstraction.polytope.images import Pieces
from abstraction.polytope.masses import FLAT, Density, box_faces_cap, box_mass, half_space_cap
from abstraction.polytope.problem import Problem
from abstraction.polytope.targets import Targets
from abstraction.polytope.wrapping import Copies, Filled
from closedloop.arrays import Floats, Ints
from closedloop.jit import kernel, run_threaded
from closedloop.method import Budget
from closedloop.periodic import Circle
from closedloop.seams import move_near

LOST = 0
"""The target of pruned and undefined moves. It is the tree's root: anywhere, with a risk from 0 to 1."""

_SINGLE = 2.0**-23  # caps are stored in float32, rounded outward
_SMALLEST = 1e-37
_FLAT_CUTS = 6


class Rows(NamedTuple):
    """Compressed rows. An image has one row, or one for each branch, and for each part if some axes have no density."""

    start: Ints
    target: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    first: Ints
    """Each image's first row, and the number of rows."""


_NO_CAPS = np.empty(0, np.float32)
_NO_ROWS = Rows(np.zeros(1, np.int64), np.empty(0, np.int32), _NO_CAPS, _NO_CAPS, np.zeros(1, np.int64))


@dataclass(frozen=True, eq=False)
class RowBuilder:
    problem: Problem
    targets: Targets
    faces_only: bool
    """Whether to use the chance-constrained caps alone, without masses and lower caps."""

    @property
    def circles(self) -> Mapping[int, Circle]:
        return self.problem.scenario.loop.periodic

    @property
    def cuts_images(self) -> bool:
        dense = self.problem.noise.dense_axes
        return bool(dense.any() and not dense.all())

    def build(self, images: Floats, budget: Budget, known: tuple[Rows, Ints] | None = None) -> Rows:
        """For (n, parts, 2, states) images. `known` is the rows on an earlier partition, and each image's place there.

        Only the edges into cells that have been cut since then are worked out again. A new image has the place −1.
        """
        pieces, earlier = self._pieces(images), _NO_ROWS
        if self.cuts_images:
            pieces = self._cut_at_borders(pieces, budget)
        first, places = np.searchsorted(pieces.owner, np.arange(len(images) + 1)), np.full(len(pieces.owner), -1)
        if known and not self.cuts_images and not self.circles:
            earlier, old = known[0], known[1][pieces.owner]
            places = np.where(old < 0, -1, earlier.first[old] + np.arange(len(old)) - first[pieces.owner])
        lengths, edges, _ = self._fill(pieces, budget, (earlier, places))
        return Rows(np.r_[0, lengths.cumsum()], edges[0], edges[1], edges[2], first)

    def _pieces(self, images: Floats) -> Pieces:
        """Flat axes get some width, and some within the domain if they touch it: its faces belong to its cells."""
        owners, parts = np.nonzero(~np.isnan(images[:, :, 0, 0]))
        low, high, domain = images[owners, parts, 0], images[owners, parts, 1], self.problem.domain
        is_defined = np.isfinite(low).all(axis=1) & np.isfinite(high).all(axis=1)
        least, most = self.problem.states_in(low, high)
        is_defined &= (least <= most).all(axis=1)
        low, high = np.where(is_defined[:, None], least, -np.inf), np.where(is_defined[:, None], most, np.inf)
        for axis, circle in self.circles.items():
            low[:, axis], high[:, axis] = move_near(
                circle, low[:, axis], high[:, axis], 0.5 * (circle.low + circle.high)
            )
        flat = ~self.problem.noise.dense_axes
        low = np.where(flat & (low == domain.high), np.nextafter(low, -np.inf), low)
        high = np.where(flat & ((high == domain.low) | (high == low)), np.nextafter(high, np.inf), high)
        return Pieces(owners, np.ascontiguousarray(low), np.ascontiguousarray(high))

    def _cut_at_borders(self, pieces: Pieces, budget: Budget) -> Pieces:
        """An image astride a border on a flat axis gives both sides their full mass, however small the cells are."""
        done = []
        for _ in range(_FLAT_CUTS):
            cuts = self._fill(pieces, budget)[2]
            astride = cuts[:, 0] >= 0
            done.append(pieces.take(~astride))
            pieces = pieces.take(astride).split(cuts[astride, 0].astype(np.int64), cuts[astride, 1])
        pieces = Pieces.join([*done, pieces])
        return pieces.take(np.argsort(pieces.owner, kind="stable"))

    def _fill(self, pieces: Pieces, budget: Budget, known: tuple[Rows, Ints] | None = None) -> Filled:
        if not self.circles:
            return self._walk(pieces, budget, known)
        copies = Copies.of(self.problem, pieces)
        return copies.add_up(self._walk(copies.pieces, budget, None), LOST)

    def _walk(self, pieces: Pieces, budget: Budget, known: tuple[Rows, Ints] | None) -> Filled:
        count, room = len(pieces.owner), len(self.targets.children) + 1
        known = known or (_NO_ROWS, np.full(count, -1))
        lengths, cuts = np.zeros(count, np.int64), np.full((count, 2), -1.0)
        blocks = {-1: list(_NO_ROWS[1:4])}
        rule = self.problem.noise.density, self.problem.prune, self.faces_only

        def fill(start: int, stop: int) -> None:
            target, caps = np.empty(room + 65536, np.int32), np.empty((2, room + 65536), np.float32)
            reached = np.array([start, 0])
            while (start := int(reached[0])) < stop:
                budget.check()
                _fill_rows(reached, stop, self.targets, *rule, *pieces[1:], *known, target, caps, lengths, cuts)
                blocks[start] = [column[: reached[1]].copy() for column in (target, *caps)]

        run_threaded(fill, count, item_ns=1e5)
        order = sorted(blocks)
        return lengths, [np.concatenate([blocks[start].pop(0) for start in order]) for _ in range(3)], cuts


@kernel
def _fill_rows(
    reached: Ints,
    stop: int,
    targets: Targets,
    density: Density,
    prune: float,
    faces_only: bool,
    lows: Floats,
    highs: Floats,
    known: Rows,
    places: Ints,
    target: np.ndarray,
    caps: np.ndarray,
    lengths: Ints,
    cuts: Floats,
) -> None:
    """Walk down the tree for rows from `reached[0]`, while there is room. Leaves the next row and the edge count."""
    stack, count, row = np.empty(len(targets.children), np.int64), 0, reached[0]
    while row < stop and count + len(stack) < len(target):
        low, high, begin, top, lost = lows[row], highs[row], count, 0, 0.0
        if not np.isfinite(high - low).all():
            lost = 1.0
        elif places[row] < 0:
            stack[0], top = 0, 1
        else:
            for edge in range(known.start[places[row]], known.start[places[row] + 1]):
                node = known.target[edge]
                if node == LOST:
                    lost += known.upper[edge]
                elif targets.children[node]:
                    stack[top], top = node, top + 1
                else:
                    target[count], caps[0, count], caps[1, count] = node, known.lower[edge], known.upper[edge]
                    count += 1
        while top:
            top -= 1
            node = stack[top]
            start, end = targets.low[node], targets.high[node]
            lower, upper = box_mass(density, start, end, low, high)
            if upper <= prune:
                lost += upper
            elif targets.children[node]:
                stack[top], stack[top + 1] = targets.children[node], targets.children[node] + 1
                top += 2
            else:
                if faces_only:
                    lower, upper = 0.0, box_faces_cap(density, start, end, low, high)
                shape = targets.shape[node]
                if shape > 0:
                    lower, tiled = (0.0, 1.0) if faces_only else _tiled_mass(density, targets.tiles[shape], low, high)
                    upper = min(upper, tiled)
                    for face in targets.faces[shape]:
                        upper = min(upper, half_space_cap(face, low, high))
                if upper > 30.0 * prune:
                    _note_border(density.kind, start, end, low, high, cuts[row])
                if upper > 0.0:
                    count = _add(target, caps, count, node, lower, upper)
        if lost:
            count = _add(target, caps, count, LOST, 0.0, lost)
        lengths[row] = count - begin
        row += 1
    reached[0], reached[1] = row, count


@kernel
def _add(target: np.ndarray, caps: np.ndarray, count: int, node: int, lower: float, upper: float) -> int:
    """The margin of float32's rounding has room for that of the sums that gave the caps."""
    target[count] = node
    caps[0, count] = lower * (1.0 - _SINGLE) if lower > _SMALLEST else 0.0
    caps[1, count] = min(max(upper * (1.0 + _SINGLE), _SMALLEST), 1.0)
    return count + 1


@kernel
def _tiled_mass(density: Density, tiles: Floats, low: Floats, high: Floats) -> tuple[float, float]:
    lower = upper = 0.0
    for tile in tiles:
        upper += box_mass(density, tile[0], tile[1], low, high)[1]
        lower += box_mass(density, tile[2], tile[3], low, high)[0]
    return lower, upper


@kernel
def _note_border(kind: Ints, start: Floats, end: Floats, low: Floats, high: Floats, cut: Floats) -> None:
    """Keep in `cut` the (axis, place) of the border on a flat axis that is nearest to the image's middle."""
    for axis in range(len(kind)):
        for at in (start[axis], end[axis]):
            if kind[axis] == FLAT and low[axis] < at < high[axis]:
                best = int(cut[0])
                offset = abs((at - low[axis]) / (high[axis] - low[axis]) - 0.5)
                if best < 0 or offset < abs((cut[1] - low[best]) / (high[best] - low[best]) - 0.5):
                    cut[0], cut[1] = axis, at
