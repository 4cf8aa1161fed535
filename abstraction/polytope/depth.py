"""How deep a source's mean can get into a target: the largest z with a mean that is z·σ inside every face.

The target then gets a mass of at most Φ(z). This is the slides' chance-constrained cap. Without noise, a negative z
shows that the target is out of reach.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from abstraction.polytope.images import Pieces, Sources
from abstraction.polytope.masses import GAUSSIAN
from abstraction.polytope.step import Step
from closedloop.arrays import Floats, Ints
from closedloop.enclose import Forms
from closedloop.evaluate import evaluate
from closedloop.method import Budget
from closedloop.rounding import EPS, UNDERFLOW, normal_tail

_ROUNDS = 40


@dataclass(frozen=True, eq=False)
class Pairs:
    """A source and a target each. `faces` is (pairs, faces, states + 2), like the targets'; unused ones are far off."""

    sources: Sources
    faces: Floats
    is_gaussian: bool

    @staticmethod
    def of(step: Step, sources: Sources, nodes: Ints) -> Pairs:
        targets, (kind, ends, _), size = step.targets, step.problem.noise.density, step.problem.size
        sides = np.zeros((len(nodes), 2 * size, size + 2))
        sides[..., :size] = np.vstack([np.eye(size), -np.eye(size)])
        sides[..., size] = np.hstack([targets.high[nodes], -targets.low[nodes]])
        sides[..., -1] = np.tile(np.where(kind == GAUSSIAN, ends[:, 1], 0.0), 2)
        faces = np.concatenate([sides, targets.faces[targets.shape[nodes]]], axis=1)
        is_gaussian = bool(step.problem.noise.dense_axes.any())
        if not is_gaussian:
            faces[..., -1] = np.abs(faces[..., :size]) @ step.problem.scale
        faces[(faces[..., -1] == 0) | np.isinf(faces[..., size])] = [0] * size + [np.inf, 1]
        return Pairs(sources, faces, is_gaussian)

    def take(self, chosen: Ints) -> Pairs:
        return Pairs(self.sources.take(chosen), self.faces[chosen], self.is_gaussian)

    def cap(self, depth: Floats) -> Floats:
        return normal_tail(-depth)[1] if self.is_gaussian else np.where(depth < 0, 0.0, 1.0)

    def depth_for(self, cap: Floats) -> Floats:
        """About the inverse of `cap`."""
        return ndtri(np.minimum(cap, 1)) if self.is_gaussian else np.where(cap < 1, -1e-12, np.inf)

    def depth_at(self, owner: Ints, inputs: Floats) -> Floats:
        """In plain floating point, so it only says when to stop. −inf at points outside their source."""
        faces, means = self.faces[owner], evaluate(self.sources.graph, inputs)
        with np.errstate(invalid="ignore", over="ignore"):
            depth = ((faces[..., -2] - np.einsum("pfs,ps->pf", faces[..., :-2], means)) / faces[..., -1]).min(axis=1)
        return np.where(self.sources.meeting(Pieces(owner, inputs, inputs))[0] & ~np.isnan(depth), depth, -np.inf)

    def search(
        self, reached: Floats, enough: Callable[[Floats], Floats], width: int, budget: Budget
    ) -> tuple[Floats, Floats]:
        """Split the sources under enclosures. Returns depths that were reached, and proved bounds on all depths.

        A piece is left alone once its bound is `enough(reached)`, or its pair has more than `width` pieces.
        """
        reached, proved, pieces = reached.copy(), np.full(len(reached), -np.inf), self.sources.whole()
        for left in range(_ROUNDS, -1, -1):
            if not len((pieces := pieces.take(self.sources.meeting(pieces)[0])).owner):
                break
            bounds, probes, axes = self._bound(pieces, budget)
            owners, probes = np.tile(pieces.owner, 2), np.vstack([probes, pieces.middles])
            np.maximum.at(reached, owners, self.depth_at(owners, probes))
            goes_on = (bounds > enough(reached)[pieces.owner]) & bool(left)
            goes_on &= np.bincount(pieces.owner, goes_on, len(reached))[pieces.owner] <= width
            np.maximum.at(proved, pieces.owner[~goes_on], bounds[~goes_on])
            pieces = pieces.take(goes_on).split(axes[goes_on])
        return reached, proved

    def _bound(self, pieces: Pieces, budget: Budget) -> tuple[Floats, Floats, Ints]:
        """Each piece's bound, the corner that is deepest for the face that gives it, and the input to split."""
        # A source's pairs mostly look at the same pieces.
        corners = np.ascontiguousarray(np.hstack([pieces.low, pieces.high]))
        _, first, copies = np.unique(corners.view(f"V{corners[0].nbytes}")[:, 0], True, True)
        forms, varying = self.sources.forms(pieces.take(first), budget)
        forms = Forms(*(part[copies] for part in forms))
        faces = self.faces[pieces.owner]
        normals, offsets, stds = faces[..., :-2], faces[..., -2], faces[..., -1]
        with np.errstate(invalid="ignore", over="ignore"):
            slopes = normals @ forms.slopes
            by_form = np.abs(slopes).sum(axis=2) + (np.abs(normals) @ forms.remainder[..., None])[..., 0]
            by_form -= (normals @ forms.centre[..., None])[..., 0]
            by_box = -np.minimum(normals * forms.lower[:, None], normals * forms.upper[:, None]).sum(axis=2)
            sizes = np.abs(forms.centre) + np.abs(forms.slopes).sum(axis=2) + forms.remainder
            sizes += np.maximum(-forms.lower, forms.upper)
            size = (np.abs(normals) @ sizes[..., None])[..., 0] + np.abs(offsets)
            rounding = (forms.slopes[0].size + 16) * EPS * size + UNDERFLOW
            rooms = (offsets + np.minimum(by_form, by_box) + rounding) / stds
        rooms[np.isnan(rooms)] = np.inf
        rows, face = np.arange(len(rooms)), rooms.argmin(axis=1)
        probes = pieces.low.copy()
        probes[:, varying] = np.where(
            slopes[rows, face, : len(varying)] < 0, pieces.high[:, varying], probes[:, varying]
        )
        return rooms[rows, face], probes, self.sources.widest(pieces)
