"""Zonotopes through a graph, with each branch of its decisions followed apart and narrowed by its guards."""

from typing import NamedTuple

import numpy as np

from closedloop.arrays import Bools, Floats, Ints
from closedloop.decisions import MOST_BRANCHES, Decisions
from closedloop.enclose import Check, Forms, enclose_forms
from closedloop.graph import Graph
from closedloop.narrow import narrow, shear
from closedloop.operations import ELEMENTWISE, Op
from closedloop.rounding import EPS
from closedloop.zonotope import Corners, ball, diagonal, outward, radius, reduce_order, stacked

MOST_ENCLOSURES = 4 * MOST_BRANCHES
"""Of one set, in `follow`."""
_CHUNK = 1024
_STRAIGHT = 0.02


class Branches(NamedTuple):
    """Sets of a graph's inputs, and then perhaps its outputs: within `slack` of a zonotope, and between corners."""

    parents: Ints
    zonotopes: Floats
    slack: Floats
    low: Floats
    high: Floats
    limits: Floats
    """Of the decisions, as `Decisions.graph` takes them."""
    slabs: Floats
    """(sets, count, n + 2) rows of (normal, least, most): least ≤ normal @ ξ ≤ most for the first n symbols."""
    rarity: Floats
    """If positive, the branch is taken only where the gaussian symbols have this much along a certain unit vector."""

    def take(self, rows: np.ndarray | slice) -> Branches:
        return Branches._make(array[rows] for array in self)

    @staticmethod
    def join(parts: list[Branches]) -> Branches:
        fields = zip(*parts, strict=True)
        return Branches._make(stacked(arrays) if arrays[0].ndim == 3 else np.concatenate(arrays) for arrays in fields)


def image(graph: Graph, zonotopes: Floats, within: Corners, gaussian: slice, check: Check) -> Forms:
    """Forms in which nearly every relaxation has a symbol. `gaussian` is as in `enclose_forms`."""
    spare = min(sum(node.size for node in graph.nodes if node.op in ELEMENTWISE), 600)
    centre, generators = zonotopes[..., 0], zonotopes[..., 1:]
    return enclose_forms(
        graph, centre, generators, within=within, spare=spare, share=1e-6, gaussian=gaussian, check=check
    )


def fresh_generators(forms: Forms, known: int) -> Floats:
    """A few generators that hold the forms' errors, and their symbols after the first `known`."""
    fresh = np.concatenate([forms.centre[..., None], forms.slopes[..., known:], diagonal(forms.remainder)], axis=2)
    return reduce_order(fresh, 1, 4 * (forms.centre.shape[1] - 1))[..., 1:]


def follow(
    decisions: Decisions, zonotopes: Floats, within: Corners, slabs: Floats, gaussian: slice, check: Check
) -> Branches:
    """Each input of a set lies, with its outputs, in one of the set's branches. These come in their parents' order.

    The `gaussian` symbols are as in `enclose_forms`, and keep their meaning. The others may be scaled anew. Each guard
    that cuts a set adds a slab.
    """
    count = len(zonotopes)
    slack, rarity = np.zeros(zonotopes.shape[:2]), np.zeros(count)
    whole = Branches(np.arange(count), zonotopes, slack, *within, decisions.free(count), slabs, rarity)
    waiting = [whole.take(slice(first, first + _CHUNK)) for first in range(0, count, _CHUNK)]
    branches, done = np.ones(count, int), []
    while waiting:
        sets = waiting.pop()
        forms = _forms(decisions, sets, gaussian, check)
        is_open = decisions.open(forms.lower, forms.upper) & (branches[sets.parents] < MOST_BRANCHES)[:, None]
        cut, possible = is_open.any(axis=1), decisions.is_possible(sets.limits, forms.lower, forms.upper)
        if len(rows := np.flatnonzero(~cut & possible)):
            done.append(_finish(decisions, sets.take(rows), Forms(*(array[rows] for array in forms)), gaussian))
        if len(rows := np.flatnonzero(cut & possible)):
            np.add.at(branches, sets.parents[rows], 1)
            which, twice = is_open[rows].argmax(axis=1), np.tile(np.arange(len(rows)), 2)
            guards = Forms(*(array[rows, decisions.first_guard + which] for array in forms))
            guard, slack = _as_rows(guards, sets.zonotopes.shape[2] - 1)
            is_sharp = _sharpen(decisions, sets.take(rows), which, guard, slack, check)
            halves = sets.take(rows[twice])._replace(limits=decisions.cut(sets.limits[rows], forms.lower[rows], which))
            least, most = (end[np.arange(len(twice)), which[twice]] for end in decisions.guard_ranges(halves.limits))
            if is_sharp.any():
                slab = _slab(guard[twice], slack[twice], least, most, halves.slabs) * is_sharp[twice, None]
                halves = halves._replace(slabs=np.concatenate([halves.slabs, slab[:, None]], axis=1))
            halves, empty = _obey(halves, guard[twice], slack[twice], least, most, gaussian)
            waiting += [halves.take(~empty)] if not empty.all() else []
    if not done:
        return _finish(decisions, whole, _forms(decisions, whole, gaussian, check), gaussian)
    joined = Branches.join(done)
    return joined.take(np.argsort(joined.parents, kind="stable"))


def _forms(decisions: Decisions, sets: Branches, gaussian: slice, check: Check) -> Forms:
    count, inputs, columns = sets.zonotopes.shape
    zonotopes = np.zeros((count, decisions.graph.inputs, columns + inputs * bool(sets.slack.any())))
    zonotopes[:, :inputs, :columns], zonotopes[:, inputs:, 0] = sets.zonotopes, sets.limits
    if sets.slack.any():
        zonotopes[:, :inputs, columns:] = diagonal(sets.slack)
    within = np.hstack([sets.low, sets.limits]), np.hstack([sets.high, sets.limits])
    return image(decisions.graph, zonotopes, within, gaussian, check)


def _sharpen(decisions: Decisions, sets: Branches, which: Ints, guard: Floats, slack: Floats, check: Check) -> Bools:
    """Linearise curved comparisons again, on just the strip in which their sign is in doubt. Says which those are.

    The `guard` rows and their `slack` change in place, and then are right only about the sign.
    """
    total, is_comparison = radius(guard[:, 1:]), decisions.ops[which] != Op.TURNS
    is_curved = is_comparison & (slack > _STRAIGHT * total) & (slack < total) & (total < 1e100)
    if len(rows := np.flatnonzero(is_curved)):
        strips, rounding = shear(sets.zonotopes[rows], guard[rows, 1:], -guard[rows, 0], slack[rows])
        sets = sets.take(rows)._replace(zonotopes=strips, slack=(sets.slack[rows] + rounding) * (1 + 2 * EPS))
        forms, each = _forms(decisions, sets, slice(0, 0), check), np.arange(len(rows))
        centre, slopes, rest, *_ = (array[each, decisions.first_guard + which[rows]] for array in forms)
        across = slopes[:, strips.shape[2] - 2].copy()
        slopes[:, strips.shape[2] - 2] = 0
        rest = rest + radius(slopes)
        rest += 8 * EPS * (rest + np.abs(centre) + across)
        ends = np.where(across > 0, np.clip([-centre - rest, -centre + rest] / across, -1, 1), np.nan)
        middle, half = ball(np.fmax(ends[0], -1), np.fmin(ends[1], 1))
        guard[rows, 0] -= middle * slack[rows]
        slack[rows] = (half + 4 * EPS) * slack[rows] + 2 * EPS * np.abs(guard[rows, 0])
    return is_curved


def _as_rows(forms: Forms, known: int) -> tuple[Floats, Floats]:
    """Zonotope rows in the first `known` symbols, and their slack."""
    rows = np.concatenate([forms.centre[..., None], forms.slopes[..., :known]], axis=-1)
    return rows, (forms.remainder + radius(forms.slopes[..., known:])) * (1 + 2 * EPS)


def _finish(decisions: Decisions, sets: Branches, forms: Forms, gaussian: slice) -> Branches:
    """Add the outputs. The guards are now known more closely than when they were cut, so they narrow once more."""
    known, outputs = sets.zonotopes.shape[2] - 1, decisions.original.outputs
    inputs, least, most = sets.low.shape[1], *decisions.guard_ranges(sets.limits)
    places = decisions.first_guard + np.arange(len(decisions.nodes))
    binds = (forms.lower[:, places] < least) | (forms.upper[:, places] > most)
    each, order = np.arange(len(binds))[:, None], np.argsort(~binds, axis=1)[:, : binds.sum(axis=1).max()]
    guards = Forms(*(array[each, places[order]] for array in forms))
    results = Forms(*(array[:, :outputs] for array in forms))
    fresh = fresh_generators(results, known)
    (result_rows, _), (guard_rows, guard_slack) = _as_rows(results, known), _as_rows(guards, known)
    zonotopes = np.concatenate([sets.zonotopes, result_rows, guard_rows], axis=1)
    zonotopes = np.pad(zonotopes, ((0, 0), (0, 0), (0, fresh.shape[2])))
    zonotopes[:, inputs : inputs + outputs, known + 1 :] = fresh
    first_slab = sets.slabs.shape[1]
    sets = sets._replace(
        zonotopes=zonotopes,
        slack=np.hstack([sets.slack, np.zeros_like(results.centre), guard_slack]),
        low=np.hstack([sets.low, results.lower, guards.lower]),
        high=np.hstack([sets.high, results.upper, guards.upper]),
        slabs=np.pad(sets.slabs, ((0, 0), (0, order.shape[1]), (0, 0))),
    )
    kept, is_finite = np.ones(len(binds), bool), radius(zonotopes).max(axis=1) < 1e100
    for rank, which in enumerate(order.T):
        rows, row = np.flatnonzero(binds[each[:, 0], which] & is_finite & kept), inputs + outputs + rank
        part, ranges = sets.take(rows), (least[rows, which[rows]], most[rows, which[rows]])
        part.slabs[:, first_slab + rank] = _slab(part.zonotopes[:, row], part.slack[:, row], *ranges, part.slabs)
        part, empty = _obey(part, part.zonotopes[:, row], part.slack[:, row], *ranges, gaussian)
        kept[rows] = ~empty
        for whole, narrowed in zip(sets, part, strict=True):
            whole[rows] = narrowed
    zonotopes, slack, low, high = (a[:, : inputs + outputs] for a in (zonotopes, sets.slack, sets.low, sets.high))
    return sets._replace(zonotopes=zonotopes, slack=slack, low=low, high=high).take(kept)


def _slab(guard: Floats, slack: Floats, least: Floats, most: Floats, like: Floats) -> Floats:
    """What a guard's range says of the slabs' symbols. It is scaled by a power of two to a size near 1."""
    size = like.shape[2] - 2
    normal, slack = guard[:, 1 : 1 + size], (slack + radius(guard[:, 1 + size :])) * (1 + 2 * EPS)
    least, most = outward(least - guard[:, 0], most - guard[:, 0])
    least, most = outward(least - slack, most + slack)
    total = radius(normal) + 1e-100
    ends = np.clip([np.fmax(least, -total), np.fmin(most, total)], -2 * total, 2 * total)
    return np.ldexp(np.column_stack([normal, *ends]), -np.frexp(total)[1][:, None])


def _rescaled(slabs: Floats, middle: Floats, half: Floats) -> Floats:
    """The slabs in new symbols, where the old are middle + half·new."""
    normals, size = slabs[..., :-2], slabs.shape[2] - 2
    shift, slack = np.vecdot(normals, middle[:, None, :size]), (size + 8) * EPS * radius(slabs)
    ends = np.stack([slabs[..., -2] - shift - slack, slabs[..., -1] - shift + slack], axis=2)
    return np.concatenate([normals * half[:, None, :size], ends], axis=2)


def _obey(
    sets: Branches, guard: Floats, slack: Floats, least: Floats, most: Floats, gaussian: slice
) -> tuple[Branches, Bools]:
    """Narrow to where a value within `slack` of the row `guard` is from `least` to `most`. Says which are empty."""
    slopes = np.where(np.isfinite(slack)[:, None], guard[:, 1:], 0)
    least, most = outward(least - guard[:, 0], most - guard[:, 0])
    least, most = outward(least - slack, most + slack)
    found = narrow(sets.zonotopes, slopes, least, most, gaussian)
    low, high = outward(found.low - sets.slack, found.high + sets.slack)
    low, high = np.fmax(sets.low, low), np.fmin(sets.high, high)

    others = radius(slopes[:, : gaussian.start]) + radius(slopes[:, gaussian.stop :])
    length = np.linalg.norm(slopes[:, gaussian], axis=1) * (1 + (slopes.shape[1] + 8) * EPS) + 1e-150
    rarity = np.fmax(sets.rarity, (np.fmax(least, -most) - others * (1 + 2 * EPS)) / length)
    slack = (sets.slack + found.error) * (1 + 2 * EPS)
    slabs = _rescaled(sets.slabs, found.middle, found.half)
    narrowed = Branches(sets.parents, found.zonotopes, slack, low, high, sets.limits, slabs, rarity)
    return narrowed, found.empty | np.any(low > high, axis=1)
