"""The second-order step against high-precision arithmetic, and its order of convergence."""

from itertools import pairwise, product

import mpmath
import numpy as np
import pytest
from scipy.stats import norm
from support import DEMO, scenario_of

import verifier
from abstraction.grid import expansion
from abstraction.grid.branches import MOMENT_ERROR, Branches
from abstraction.grid.image import Affine, Image
from abstraction.grid.spread import Spread
from abstraction.grid.taylor import Taylor, remainder_tables
from abstraction.grid.values import Values
from closedloop.method import Budget
from closedloop.noise import Gaussian
from verifier import Grid, verify


@pytest.fixture(autouse=True)
def _digits():
    with mpmath.workdps(90):
        yield


def hermite_integral(order, a, b):
    """Of He_order·φ."""
    if not order:
        return mpmath.ncdf(b) - mpmath.ncdf(a) if a < 0 else mpmath.ncdf(-a) - mpmath.ncdf(-b)
    left, right = ([1, z, z**2 - 1][order - 1] * mpmath.npdf(z) for z in (a, b))
    return left - right


@pytest.mark.parametrize("width", [1e-9, 1e-3, 0.03, 0.3, 4])
@pytest.mark.parametrize("start", [-8.5, -0.01, 1.3, 4.9])
def test_the_weights_meet_their_allowance(start, width):
    fences, out = np.array([[start, start + width]]), np.zeros((2, 3, 1, 1, 1))
    expansion.moments(0, 1, fences, np.zeros((1, 1)), 1.0, 9.0, out)
    a, b = map(mpmath.mpf, fences[0])
    plain = [hermite_integral(order, a, b) for order in range(4)]
    for order in range(3):
        tilted = (plain[order + 1] + order * plain[order - 1] - (a + b) / 2 * plain[order]) * 2 / (b - a)
        for found, truth in zip(out[:, order].ravel(), (plain[order], tilted), strict=True):
            assert abs(found - truth) <= 0.2 * expansion.QUADRATURE_ERROR * plain[0] * 14**order


@pytest.mark.parametrize("index", [0, 40, 128, 220, 255, 256, 257, 400, 800, 3000])
def test_the_third_derivative_of_the_worst_function_is_within_the_table(index):
    """The worst V is 1 where He_3 is above a level. Its mass and its third derivative trace out the true bound."""
    tails, third = remainder_tables()
    t = mpmath.mpf(index) / expansion.DEPTH_STEPS
    assert tails[index] <= mpmath.ncdf(-t)
    worst = hermite_integral(3, t, 99) if t >= 1 else 0
    for level in np.linspace(0, 1.999, 60):
        a, b, c = sorted(root.real for root in mpmath.polyroots([1, 0, -3, -level], maxsteps=500))
        if hermite_integral(0, a, b) + hermite_integral(0, c, 99) <= mpmath.ncdf(-t):
            worst = max(worst, hermite_integral(3, a, b) + hermite_integral(3, c, 99))
    assert worst <= third[index] <= 1.3 * worst and np.all(np.diff(third) <= 0)


@pytest.mark.parametrize("seed", range(24))
def test_planes_hold_all_over_each_image(seed):
    generator = np.random.default_rng(seed)
    size = 1 + seed % 3
    count, boxes = [0, 60, 16, 7][size], 12
    edges = [np.sort(np.r_[0, generator.random(count - 1), 1]) for _ in range(size)]
    stds = generator.choice([0.04, 0.1, 0.3], size)
    planes = np.zeros((1 + size, *(count + 2,) * size))
    inner = (slice(1, -1),) * size
    if seed % 2:  # sharp edges and rare events
        planes[0] = np.indices(planes[0].shape)[0] > generator.integers(count // 2, count + 1)
    else:
        planes[0] = generator.random(planes[0].shape)
        room = np.minimum(planes[0], 1 - planes[0])[inner] / size
        planes[1:, *inner] = generator.uniform(-1, 1, (size, *room.shape)) * room

    def truth(mean):
        tables = []
        for axis, std, centre in zip(edges, stds, mean, strict=True):
            z = [(mpmath.mpf(fence) - centre) / std for fence in np.r_[-99, axis, 99]]
            rows = [(hermite_integral(0, a, b), hermite_integral(1, a, b), a, b) for a, b in pairwise(z)]
            tables.append(np.array([(m, (first - (a + b) / 2 * m) * 2 / (b - a)) for m, first, a, b in rows], float).T)
        total = 0.0
        for term, values in enumerate(planes):
            for axis, table in enumerate(tables):
                values = np.tensordot(table[int(term == axis + 1)], values, 1)
            total += values
        return total

    scale = stds[:, None] * generator.choice([0.003, 0.1, 0.5], (boxes, 1, 1)) / size
    slopes, jitter = (scale * generator.uniform(-1, 1, (boxes, size, columns)) for columns in (size, seed % 4 // 3))
    remainder = scale[..., 0] * generator.choice([0, 0.1], (boxes, 1))
    image = Affine(generator.uniform(0, 1, (boxes, size)), slopes, jitter, remainder, np.ones(jitter.shape[::2]))
    step = Taylor(edges, list(map(Spread, stds)), list(range(size)), (np.zeros(size), np.ones(size)), 1e-25)
    field = step.expect(np.array([planes, planes]), Budget())
    spots = step.locate(Image(np.arange(boxes), image.centre - 1, image.centre + 1, image))
    bounds = step.improve(field, spots, Values(np.zeros(boxes), np.ones(boxes)), Budget())
    assert np.min(bounds.planes[1, 0] - bounds.planes[0, 0]) < 0.01
    for box in range(boxes):
        for xi in (generator.choice([-1, 1], size), generator.uniform(-1, 1, size)):
            mean = image.centre[box] + slopes[box] @ xi + remainder[box] * generator.choice([-1, 1], size)
            value = np.mean([truth(mean + sign * jitter[box].sum(axis=1)) for sign in (-1, 1)[: 1 + jitter.shape[2]]])
            lower, upper = bounds.planes[..., box] @ np.r_[1, xi]
            assert max(lower, bounds.lower[box]) <= value <= min(upper, bounds.upper[box])


@pytest.mark.parametrize("tail", [1e-3, 1e-9, 1e-25])
def test_the_upper_plane_counts_what_lies_beyond_the_window(tail):
    edges, std = np.linspace(0, 1, 201), 0.03
    planes = np.zeros((2, 202))
    planes[0, 181:] = 1
    centre = np.linspace(0.1, 0.9, 20_001)[:, None]
    image = Affine(centre, np.zeros((len(centre), 1, 1)), np.zeros((len(centre), 1, 0)), 0 * centre, centre[:, :0])
    step = Taylor([edges], [Spread(std)], [0], (np.zeros(1), np.ones(1)), tail)
    spots = step.locate(Image(np.arange(len(centre)), centre - 1, centre + 1, image))
    unknown = Values(np.zeros(len(centre)), np.ones(len(centre)))
    bounds = step.improve(step.expect(np.array([planes, planes]), Budget()), spots, unknown, Budget())
    assert np.all(norm.sf((edges[180] - centre[:, 0]) / std) <= bounds.planes[1, 0]) and bounds.planes[1, 0, 0] < 1


@pytest.mark.parametrize("seed", range(12))
def test_planes_hold_across_axes_without_noise(seed):
    """The axes are a discrete one, a noiseless one, a noisy one, and perhaps another noiseless one."""
    generator, boxes, std = np.random.default_rng(seed), 40, 0.15
    size, counts = 2 + seed % 2, [2, 9, 30, 5][: 3 + seed % 2]
    edges = [np.array([0, 0.5, 1]), *(np.sort(np.r_[0, generator.random(count - 1), 1]) for count in counts[1:])]
    planes = np.zeros((1 + size, *np.add(counts, 2)))
    inner, amplitude = (slice(1, -1),) * len(counts), generator.choice([0.02, 0.5])
    planes[0] = 0.5 + amplitude * generator.uniform(-1, 1, planes[0].shape)
    room = np.minimum(planes[0], 1 - planes[0])[inner] / size
    planes[1:, *inner] = generator.uniform(-1, 1, (size, *room.shape)) * room

    def truth(point):
        values = planes
        for axis in [3, 1, 0][1 - seed % 2 :]:
            cell = np.searchsorted(edges[axis], point[axis])
            values = values.take(cell, 1 + axis).copy()
            if axis and 0 < cell < len(edges[axis]):
                values[0] += values[axis] * np.interp(point[axis], edges[axis][cell - 1 : cell + 1], [-1, 1])
        z = (np.r_[-9, edges[2], 9] - point[2]) / std
        masses = np.diff(norm.cdf(z))
        return values[0] @ masses + values[2] @ (
            (-np.diff(norm.pdf(z)) - (z[1:] + z[:-1]) / 2 * masses) * 2 / np.diff(z)
        )

    scale = generator.choice([0.001, 0.01, 0.03], (boxes, 1, 1)) * np.array([0, 3, 1, 3])[: len(counts), None]
    slopes, jitter = (scale * generator.uniform(-1, 1, (boxes, len(counts), columns)) for columns in (size, 1))
    centre, remainder = generator.random((boxes, len(counts))), scale[..., 0] * generator.choice([0, 0.3], (boxes, 1))
    remainder[:, 0] = 0.2 * (seed % 3 == 0)
    radii = np.abs(slopes).sum(axis=2) + np.abs(jitter[..., 0]) + remainder + 1e-12
    form = Affine(centre, slopes, jitter, remainder, np.ones((boxes, 1)))
    spreads, means = [Spread(), Spread(), Spread(std), Spread()][: len(counts)], np.outer([-1, 2], np.ones(len(counts)))
    step = Taylor(edges, spreads, list(range(1, 1 + size)), means, 1e-25)
    spots = step.locate(Image(np.arange(boxes), centre - radii, centre + radii, form))
    field = step.expect(np.array([planes, planes]), Budget())
    bounds = step.improve(field, spots, Values(np.zeros(boxes), np.ones(boxes)), Budget())
    assert np.min(bounds.planes[1, 0] - bounds.planes[0, 0]) < 0.003
    for box, xi in product(range(boxes), [*product([-1, 1], repeat=size), generator.uniform(-1, 1, size)]):
        mean = centre[box] + slopes[box] @ xi + remainder[box] * generator.choice([-1, 1], len(counts))
        value = np.mean([truth(mean + sign * jitter[box, :, 0]) for sign in (-1, 1)])
        lower, upper = bounds.planes[..., box] @ np.r_[1, xi]
        assert max(lower, bounds.lower[box]) <= value <= min(upper, bounds.upper[box])


@pytest.mark.parametrize(("count", "tail"), [(1, 1e-140), (2, 1e-140), (7, 1e-12), (300, 1e-20)])
def test_the_pieces_of_a_gaussian_have_their_masses_and_moments(count, tail):
    branches = Branches.of([Gaussian(0.5)], [count], tail, [], np.empty((0, 0)))
    total = branches.lost
    for (low, high, mean, radius, variance), least, most in zip(
        branches.pieces[..., 0].T, *branches.masses, strict=True
    ):
        mass, first, second = (hermite_integral(order, mpmath.mpf(2 * low), mpmath.mpf(2 * high)) for order in range(3))
        assert least <= mass <= most and radius >= max(mean - low, high - mean)
        assert abs(first / mass / 2 - mean) <= 0.1 * MOMENT_ERROR * radius
        assert abs((second / mass + 1 - (first / mass) ** 2) / 4 / radius**2 - variance) <= 0.1 * MOMENT_ERROR
        total += mass
    assert total >= 1 - 1e-80


def test_the_order_of_convergence_is_at_least_two():
    scenario, points = verifier.load(DEMO), np.random.default_rng(0).uniform(-2, 2, (4000, 2))
    gaps = [np.diff(verify(scenario, Grid(cells=count)).risk_at(points), axis=0).mean() for count in (128, 256, 512)]
    assert np.all(np.log2(np.divide(gaps[:-1], gaps[1:])) >= 2) and gaps[-1] < 0.0004  # a hundredth of Storm's


@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_coupled_linear_loop_has_its_gaussian_tail(size):
    names, matrix = "xyz"[:size], 0.5 * np.eye(size) + 0.3 * np.eye(size, k=1) - 0.2 * np.eye(size, k=-1)
    scenario = scenario_of(
        {
            name: " + ".join(f"{a}*{x}" for a, x in zip(row, names, strict=True))
            for name, row in zip(names, matrix, strict=True)
        },
        dict.fromkeys(names, 0.3),
        3,
        std=dict.fromkeys(names, 0.3),
        domain={name: [-2.2, 2.2] for name in names},
        avoid={"set": "x >= 0.7", "during": [3, 3]},
    )
    powers = [np.linalg.matrix_power(matrix, step)[0] for step in range(4)]
    truth = norm.sf((0.7 - 0.3 * powers[3].sum()) / (0.3 * np.linalg.norm(powers[:3])))
    result = verify(scenario, Grid(cells=[0, 2000, 300, 60][size]))
    assert result.finding.details["order"] == 2
    assert truth * (1 - [0, 1e-3, 0.01, 0.3][size]) <= result.risk.lower <= truth <= result.risk.upper
