"""Keeping the branches of each start few, by merging those that are most alike."""

import numpy as np

from abstraction.flowpipe.hull import spans, wrap
from closedloop.arrays import Floats, Ints
from closedloop.flow import Flow
from closedloop.zonotope import radius

_NEIGHBOURS = 6
_CREDIT = 0.8
"""The share of the larger set that a merge gets for free. With all of it, large sets would swallow their neighbours."""


def tidy(flow: Flow, most: int) -> Ints:
    """Between steps, drop the empty sets, and leave `most` for each start and choice of the discrete states.

    Returns the starts that had more.
    """
    size, merged = flow.size, [np.empty(0, int)]
    if flow.slabs.any():
        axes = np.broadcast_to(np.eye(size), (len(flow.pieces), size, size))
        low, high = spans(flow.zonotopes[:, :size], flow.slabs, axes, flow.budget.check)
        flow.low[:, :size], flow.high[:, :size] = np.fmax(flow.low[:, :size], low), np.fmin(flow.high[:, :size], high)
        flow.keep(~np.any(flow.low > flow.high, axis=1))
    while len(flow.pieces) > most:
        modes = list(flow.loop.discrete)
        keys = np.column_stack([flow.pieces, flow.low[:, modes], flow.high[:, modes]])
        _, groups, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
        crowded = np.flatnonzero(counts[groups] > most)
        if not len(crowded):
            break
        rows, others = crowded[_pairs(flow, crowded, groups[crowded], counts - most)].T
        wrap(flow, rows, others)
        flow.is_cut[rows] = False
        merged.append(flow.pieces[rows])
        flow.keep(~np.isin(np.arange(len(groups)), others))
    # A set that is mostly made of other symbols than the slabs' would lose more than it gains.
    rows = np.flatnonzero(flow.is_cut)
    own, others = (
        radius(flow.zonotopes[rows, :size, part]) for part in (slice(1, 1 + size), slice(flow.protected, None))
    )
    if len(rows := rows[np.sum((own - others) / (own + others + 1e-12), axis=1) > 0]):
        wrap(flow, rows)
    flow.is_cut[:] = False
    return np.concatenate(merged)


def _pairs(flow: Flow, rows: Ints, groups: Ints, excess: Ints) -> Ints:
    """Places in `rows` of disjoint pairs, up to each group's excess, whose hull is little more than the larger set."""
    from scipy.spatial import KDTree  # slow to import

    zonotopes = flow.zonotopes[rows, : flow.size]
    low, high = spans(zonotopes, flow.slabs[rows], _rulers(zonotopes, groups), flow.budget.check)
    origins = np.zeros((len(excess), low.shape[1]))
    origins[groups] = low
    low, high = (np.clip(end - origins[groups], -1e4, 1e4) for end in (low, high))
    places = np.column_stack([(low + high)[:, : flow.size], 1e8 * groups])
    nearest = KDTree(places).query(places, min(_NEIGHBOURS + 1, len(rows)))[1]
    first, second = np.repeat(np.arange(len(rows)), nearest.shape[1]), nearest.ravel()
    widths = (high - low).sum(axis=1)
    hull = (np.maximum(high[first], high[second]) - np.minimum(low[first], low[second])).sum(axis=1)
    growth = hull - _CREDIT * np.maximum(widths[first], widths[second])
    order = np.argsort(growth)
    order = order[(first != second)[order] & (groups[first] == groups[second])[order]]
    wanted = np.minimum(excess, np.bincount(groups, minlength=len(excess)) // 3 + 1).tolist()
    taken, pairs = set(), []
    for a, b, group in zip(first[order].tolist(), second[order].tolist(), groups[first[order]].tolist(), strict=True):
        if wanted[group] and a not in taken and b not in taken:
            wanted[group] -= 1
            taken |= {a, b}
            pairs.append((a, b))
    return np.array(pairs)


def _rulers(zonotopes: Floats, groups: Ints) -> Floats:
    """(sets, count, states) directions in which each group is about equally wide. The first are a basis."""
    size, (_, groups, counts) = zonotopes.shape[1], np.unique(groups, return_inverse=True, return_counts=True)
    centres, shapes = np.zeros((len(counts), size)), np.zeros((len(counts), size, size))
    np.add.at(centres, groups, zonotopes[..., 0] / counts[groups, None])
    offsets = np.concatenate([2 * (zonotopes[..., :1] - centres[groups, :, None]), zonotopes[..., 1:]], axis=2)
    np.add.at(shapes, groups, offsets @ offsets.mT / counts[groups, None, None])
    scale = np.sqrt(shapes.diagonal(axis1=1, axis2=2)) + 1e-9 * np.abs(centres) + 1e-50
    values, vectors = np.linalg.eigh(shapes / scale[:, None] / scale[..., None])
    whitening = vectors.mT / scale[:, None] / np.sqrt(np.abs(values) + 1e-6)[..., None]
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0]
    return (np.vstack([np.eye(size), turn]) @ whitening)[groups]
