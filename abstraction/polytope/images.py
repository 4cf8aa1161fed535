"""Where a cell's mean may land: enclosures of the loop over pieces of the cell."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from abstraction.polytope.noise import Cases
from abstraction.polytope.problem import Problem
from abstraction.polytope.targets import may_meet
from closedloop.arrays import Bools, Floats, Ints
from closedloop.decisions import enclose_apart
from closedloop.enclose import Forms, enclose, enclose_forms
from closedloop.graph import Graph
from closedloop.method import Budget
from closedloop.zonotope import ball

_SLACK = 0.02
"""An image may be this much wider than the true one before its cell is cut into pieces."""
_CHUNK = 2048
_APART = 0.9
"""Branches get rows of their own only if each is narrower than this share of their hull, on some axis."""


class Pieces(NamedTuple):
    """Boxes of the graph's inputs, each a part of the job `owner`."""

    owner: Ints
    low: Floats
    high: Floats

    def take(self, chosen: Bools | Ints) -> Pieces:
        return Pieces(self.owner[chosen], self.low[chosen], self.high[chosen])

    def split(self, axes: Ints, at: Floats | None = None) -> Pieces:
        """Each piece's two halves, side by side."""
        rows = np.arange(len(axes))
        if at is None:
            at = self.middles[rows, axes]
        halves = self.take(rows.repeat(2))
        halves.high[2 * rows, axes] = halves.low[2 * rows + 1, axes] = at
        return halves

    @property
    def middles(self) -> Floats:
        return np.clip(0.5 * self.low + 0.5 * self.high, self.low, self.high)

    @staticmethod
    def join(parts: list[Pieces]) -> Pieces:
        return Pieces(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True, eq=False)
class Sources:
    """Boxes of the graph's inputs, whose states also lie within `half_spaces`: (sources, faces, states + 1)."""

    graph: Graph
    low: Floats
    high: Floats
    half_spaces: Floats

    @staticmethod
    def of(
        problem: Problem, cases: Cases, time: int, states: tuple[Floats, Floats], switches: np.ndarray, faces: Floats
    ) -> Sources:
        """One for each box of states, choice and outcome, in that order."""
        count, each = len(switches), cases.weights.size * len(cases.low)
        low, high = (
            np.column_stack(
                [
                    corner.repeat(each, axis=0),
                    np.full(count * each, float(time)),
                    np.tile(case.reshape(each, -1), (count, 1)),
                    switches.repeat(each, axis=0),
                ]
            )
            for corner, case in zip(states, (cases.low, cases.high), strict=True)
        )
        return Sources(problem.graph, low, high, faces.repeat(each, axis=0))

    def take(self, chosen: Ints | slice) -> Sources:
        return Sources(self.graph, self.low[chosen], self.high[chosen], self.half_spaces[chosen])

    def whole(self) -> Pieces:
        return Pieces(np.arange(len(self.low)), self.low, self.high)

    def meeting(self, pieces: Pieces) -> tuple[Bools, Bools]:
        """Which pieces may meet their source, and which lie about wholly in it."""
        size = self.graph.outputs
        return may_meet(self.half_spaces[pieces.owner], pieces.low[:, :size], pieces.high[:, :size])

    def forms(self, pieces: Pieces, budget: Budget, spare: int = 8) -> tuple[Forms, Ints]:
        """The forms, and the inputs that their first symbols stand for."""
        varying = np.flatnonzero(np.any(pieces.high > pieces.low, axis=0))
        centre, radius = ball(pieces.low, pieces.high)
        generators = np.zeros((*centre.shape, len(varying)))
        generators[:, varying, np.arange(len(varying))] = radius[:, varying]
        within = pieces.low, pieces.high
        return enclose_forms(self.graph, centre, generators, within=within, spare=spare, check=budget.check), varying

    def widest(self, pieces: Pieces) -> Ints:
        """The input on which each piece has been cut least."""
        whole = (self.high - self.low)[pieces.owner]
        return np.argmax((pieces.high - pieces.low) / np.where(whole > 0, whole, 1), axis=1)

    def images(self, rounds: int, parts: int, budget: Budget) -> Floats:
        """(sources, parts, 2, states) corners of boxes that together hold each image. Unused parts are NaN."""
        hulls = self._hulls(rounds, budget)
        images = np.full((len(hulls), parts, *hulls.shape[1:]), np.nan)
        if parts > 1 and len(hulls):
            owners, lower, upper = enclose_apart(self.graph, self.low, self.high, budget.check, parts)
            lower, upper = np.maximum(lower, hulls[owners, 0]), np.minimum(upper, hulls[owners, 1])
            with np.errstate(invalid="ignore"):
                is_wide = ~(upper - lower < _APART * np.diff(hulls, axis=1)[owners, 0]).any(axis=1)
            is_apart = (np.bincount(owners) > 1) & (np.bincount(owners, is_wide) == 0)
            kept = is_apart[owners] & (lower <= upper).all(axis=1)
            owners, lower, upper = owners[kept], lower[kept], upper[kept]
            places = owners, np.minimum(np.arange(len(owners)) - np.searchsorted(owners, owners), parts - 1)
            np.fmin.at(images[:, :, 0], places, lower)
            np.fmax.at(images[:, :, 1], places, upper)
        is_whole = np.isnan(images[:, 0, 0, 0])
        images[is_whole, 0] = hulls[is_whole]
        return images

    def _hulls(self, rounds: int, budget: Budget) -> Floats:
        """(sources, 2, states) corners. Pieces that stick out beyond the true image are halved `rounds` times."""
        if not rounds or not len(self.low):
            return np.stack(enclose(self.graph, self.low, self.high, budget.check), axis=1)
        parts = (self.take(slice(start, start + _CHUNK)) for start in range(0, len(self.low), _CHUNK))
        return np.concatenate(budget.map(partial(Sources._hull, rounds=rounds), list(parts)))

    def _hull(self, budget: Budget, rounds: int) -> Floats:
        # Both hold −low and high, so that one maximum serves for both ends.
        outer, reached = np.full((2, len(self.low), 2, self.graph.outputs), -np.inf)
        pieces = self.whole()
        for left in range(rounds, -1, -1):
            meets, is_within = self.meeting(pieces)
            pieces, is_within = pieces.take(meets), is_within[meets]
            if not len(is_within):
                break
            forms, varying = self.forms(pieces, budget)
            ends = np.stack([-forms.lower, forms.upper], axis=1)
            with np.errstate(invalid="ignore", over="ignore"):
                swing = np.abs(forms.slopes[..., : len(varying)]).sum(axis=2) * np.where(is_within, 1, -1)[:, None]
                swing -= forms.remainder + np.abs(forms.slopes[..., len(varying) :]).sum(axis=2)
                np.fmax.at(reached, pieces.owner, np.stack([swing - forms.centre, swing + forms.centre], axis=1))
                allowed = reached + _SLACK * np.maximum(reached.sum(axis=1, keepdims=True), 0)
                is_loose = ~np.all(ends <= allowed[pieces.owner] + 1e-12 * np.abs(ends), axis=(1, 2))
            is_loose |= np.isinf(ends).any(axis=(1, 2))
            is_loose &= bool(left)
            np.maximum.at(outer, pieces.owner[~is_loose], ends[~is_loose])
            pieces = pieces.take(is_loose)
            pieces = pieces.split(self.widest(pieces))
        return outer * [[-1], [1]]
