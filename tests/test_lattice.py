"""One step of the grid against the slow, obvious expectation."""

import numpy as np
import pytest
from scipy.special import ndtr

from abstraction.grid.axes import AxisPlan, Noiseless, Smoothing, Sweep
from abstraction.grid.lattice import Lattice
from abstraction.grid.spread import Spread
from abstraction.grid.tree import Tree
from closedloop.method import Budget

TAIL = 1e-18


def expectation(values, edges, stds, mean):
    for axis, std, centre in zip(edges, stds, mean, strict=True):
        fences = np.r_[-np.inf, axis, np.inf] - centre
        if std:
            masses = np.where(fences[:-1] > 0, -np.diff(ndtr(-fences / std)), np.diff(ndtr(fences / std)))
        else:
            masses = (fences[:-1] <= 0) & (fences[1:] > 0)
        values = np.tensordot(masses, values, 1)
    return min(values, 1)


def bound(values, edges, stds, low, high, tail=TAIL, kind=Lattice):
    plans = [
        AxisPlan.of(axis, Spread(std), tail, (-np.inf, np.inf), len(stds))
        for axis, std in zip(edges, stds, strict=True)
    ]
    lattice = kind(plans, edges, tail)
    places = lattice.locate(low, high)
    return lattice.extremes(lattice.expect((values, values), Budget()), places, Budget())


@pytest.mark.parametrize("kind", [Lattice, Tree])
@pytest.mark.parametrize("seed", range(60))
def test_bounds_hold_all_over_each_box(seed, kind):
    generator = np.random.default_rng(seed)
    size = 1 + seed % 4
    counts = generator.integers(1, [0, 200, 50, 14, 7][size], size)
    edges = [np.r_[0, (np.arange(1, count) + generator.uniform(-0.4, 0.4, count - 1)) / count, 1] for count in counts]
    edges = [axis ** (3 if seed % 5 == 0 else 1) for axis in edges]
    stds = generator.choice([0, 1e-9, 0.02, 0.2, 0.5, 1, 3, 30, 1e4], size) / counts
    values = generator.random(counts + 2) ** generator.choice([1, 30])
    if seed % 3 == 0:
        values = (generator.random(counts + 2) < generator.choice([0.02, 0.5, 0.98])).astype(float)
    low = generator.uniform(-0.3, 1.3, (60, size))
    high = low + generator.random(low.shape) * generator.choice([0, 1, 3], (60, 1)) / counts
    lower, upper = bound(values, edges, stds, low, high, tail=generator.choice([TAIL, 1e-3]), kind=kind)
    for a, b, least, most in zip(low, high, lower, upper, strict=True):
        for share in np.vstack([generator.integers(0, 2, (3, size)), generator.random((3, size))]):
            assert least <= expectation(values, edges, stds, a + share * (b - a)) <= most


@pytest.mark.parametrize("size", [1, 2])
def test_the_curvature_terms_cover_the_sharpest_peak_and_trough_and_stay_relative(size):
    edges, stds = [np.linspace(0, 1, 201)] * size, [0.03] * size
    points = np.linspace([0.5] * size, [0.5 + 0.2 / np.sqrt(size)] * size, 300)
    for width in (1, 12):
        spike = np.zeros((202,) * size)
        spike[(slice(101 - width // 2, 102 + width // 2),) * size] = 1
        for values in (spike, 1 - spike):
            truth = np.array([expectation(values, edges, stds, point) for point in points])
            lower, upper = bound(values, edges, stds, points, points)
            assert np.all((lower <= truth) & (truth <= upper))
            assert np.all((lower > 0.5 * truth) & (upper < 1.5 * truth))


@pytest.mark.parametrize(
    ("ratio", "kind"), [(0.01, Smoothing), (1, Smoothing), (5, Sweep), (1e6, Sweep), (np.inf, Noiseless)]
)
def test_the_way_is_chosen_from_the_ratio_of_cell_to_noise(ratio, kind):
    edges = np.linspace(0, 1, 257)
    assert type(AxisPlan.of(edges, Spread(1 / 256 / ratio), TAIL, (0, 1), 2).build(edges)) is kind


@pytest.mark.parametrize("kind", [Lattice, Tree])
def test_the_domains_faces_belong_to_its_cells(kind):
    values = np.array([1.0, 0, 0, 1])
    low, high = np.array([[0], [1], [0], [-1], [1.0]]), np.array([[0], [1], [1], [0], [2.0]])
    lower, upper = bound(values, [np.linspace(0, 1, 3)], [0], low, high, kind=kind)
    np.testing.assert_allclose([lower, upper], [[0, 0, 0, 0, 0], [0, 0, 0, 1, 1]], atol=1e-12)
