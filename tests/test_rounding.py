import math
from fractions import Fraction

import numpy as np
import pytest
from exact import FUNCTIONS, mp
from hypothesis import given
from hypothesis import strategies as st

from closedloop.operations import Op, curve
from closedloop.rounding import EPS, FUNCTION_ULPS, above, below, middle_and_radius, normal_tail, sum_above, sum_below

numbers = st.floats(-1e300, 1e300)


@given(numbers, numbers)
def test_directed_sums_hold_the_exact_sum(a, b):
    assert sum_below(a, b) <= Fraction(a) + Fraction(b) <= sum_above(a, b)


def test_exact_sums_stay_exact():
    assert sum_below(1.5, 0.25) == sum_above(1.5, 0.25) == 1.75


@given(numbers, numbers)
def test_a_ball_holds_its_interval(a, b):
    middle, radius = map(Fraction, middle_and_radius(min(a, b), max(a, b)))
    assert middle - radius <= min(a, b) and max(a, b) <= middle + radius


def test_an_overflow_is_still_large():
    assert 1e308 < below(math.inf, 8.0) < math.inf
    assert -math.inf < above(-math.inf, 8.0) < -1e308


def test_normal_tails_hold_the_truth_and_are_relatively_tight():
    z = np.r_[np.random.default_rng(0).uniform(-10, 42, 2000), 0, 39, 1e10, -1e10]
    for point, lower, upper in zip(z, *normal_tail(z), strict=True):
        for error in (-2 * EPS, 2 * EPS):
            assert lower <= mp.ncdf(-mp.mpf(point) * (1 + mp.mpf(error) / 2)) <= upper
        assert upper - lower <= 1e-11 * upper + 3e-200
    assert normal_tail(np.array([np.inf, -np.inf]))[1] == pytest.approx([0, 1], abs=1e-15)


@pytest.mark.parametrize("name", ["sin", "cos", "tan", "atan", "tanh", "sigmoid", "exp", "log", "sqrt"])
def test_curves_are_within_their_allowance(name):
    generator = np.random.default_rng(1)
    points = generator.normal(size=400) * 10 ** generator.uniform(-6, 1.3, 400)
    for x in np.abs(points) if name in ("log", "sqrt") else points:
        value, derivative = curve(Op[name.upper()].value, x, 0.0)
        assert abs(value - FUNCTIONS[name](mp.mpf(x))) <= FUNCTION_ULPS * EPS * abs(value)
        assert abs(derivative - mp.diff(FUNCTIONS[name], mp.mpf(x))) <= 2 * FUNCTION_ULPS * EPS * abs(derivative)
