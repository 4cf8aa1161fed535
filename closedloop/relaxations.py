"""A sound linear relaxation of each elementwise operation.

A rule is (slope_a, slope_b, offset, radius, lower, upper). For all operands a and b in their ranges,

    |f(a, b) − (slope_a·a + slope_b·b + offset)| ≤ radius    and    lower ≤ f(a, b) ≤ upper.

`lower` and `upper` are rounded outward here, and are NaN where f may be undefined. The linear part may be off
by `RULE_ULPS` of the sum of its terms' sizes, which the caller adds. If it is not finite, it is ignored.
"""

import math

import numpy as np

from closedloop.jit import kernel
from closedloop.operations import QUARTER_TURN, Op, curve, is_defined, is_periodic, limits
from closedloop.rounding import EPS, FUNCTION_ULPS, above, below, middle_and_radius, sum_above, sum_below

type Range = tuple[float, float]
type Rule = tuple[float, float, float, float, float, float]

RULE_ULPS = 64.0
_UNDEFINED = (0.0, 0.0, 0.0, math.inf, math.nan, math.nan)
_LOST_SLOPE = 1e-300  # a slope that underflows still matters for a huge operand
_LARGEST_ANGLE = 1e6  # further out, a float is too coarse to mark a quarter turn


@kernel
def relax(op: int, a: Range, b: Range, condition: Range, difference: Range) -> Rule:
    """The rule for `op`. `difference` is the range of a − b, which knows how the two depend on each other."""
    if op == Op.WHERE:
        return _where(a, b, condition, difference)
    if math.isnan(a[0]) or math.isnan(b[0]):
        return _UNDEFINED
    if op == Op.NEGATE:
        return -1.0, 0.0, 0.0, 0.0, -a[1], -a[0]
    if op == Op.ADD:
        return 1.0, 1.0, 0.0, 0.0, sum_below(a[0], b[0]), sum_above(a[1], b[1])
    if op == Op.SUBTRACT:
        return 1.0, -1.0, 0.0, 0.0, difference[0], difference[1]
    if op == Op.MULTIPLY:
        return _product(a, b)
    if op == Op.DIVIDE:
        return _quotient(a, b)
    if op == Op.MAX:  # b + relu(a − b)
        slope, radius = relax_relu(difference[0], difference[1])
        return slope, 1.0 - slope, radius, radius, max(a[0], b[0]), max(a[1], b[1])
    if op == Op.MIN:  # a − relu(a − b)
        slope, radius = relax_relu(difference[0], difference[1])
        return 1.0 - slope, slope, -radius, radius, min(a[0], b[0]), min(a[1], b[1])
    if op == Op.LESS:
        return _flat(1.0 if difference[1] < 0.0 else 0.0, 0.0 if difference[0] >= 0.0 else 1.0)
    if op == Op.AT_MOST:
        return _flat(1.0 if difference[1] <= 0.0 else 0.0, 0.0 if difference[0] > 0.0 else 1.0)
    if op == Op.TURNS:
        return _turns(a, b[0], condition[0])
    if op == Op.HYPOT:
        return _hypot(a, b)
    if op == Op.ATAN2:
        return _atan2(a, b)
    return _curve(op, a[0], a[1], b[0])


@kernel
def relax_relu(low: float, high: float) -> tuple[float, float]:
    """The slope and the radius; the offset equals the radius. Kept apart so that it vectorises."""
    slope = high / (high - low)
    radius = 0.5 * max(-slope * low, (1.0 - slope) * high)
    if low >= 0.0:
        return 1.0, 0.0
    return (0.0, 0.0) if high <= 0.0 else (slope, radius)


@kernel
def _flat(lower: float, upper: float) -> Rule:
    return 0.0, 0.0, 0.0, math.inf, lower, upper


@kernel
def _where(a: Range, b: Range, condition: Range, difference: Range) -> Rule:
    if condition[0] > 0.0:
        return 1.0, 0.0, 0.0, 0.0, a[0], a[1]
    if condition[1] < 1.0:
        return 0.0, 1.0, 0.0, 0.0, b[0], b[1]
    if math.isnan(a[0]) or math.isnan(b[0]) or math.isnan(condition[0]):
        return _UNDEFINED
    return 0.5, 0.5, 0.0, 0.5 * max(-difference[0], difference[1]), min(a[0], b[0]), max(a[1], b[1])


@kernel
def _turns(a: Range, low: float, high: float) -> Rule:
    least = np.floor(below((a[0] - low) / (high - low), 3.0))
    most = np.floor(above((a[1] - low) / (high - low), 3.0))
    # The ends themselves are decided exactly, since grids put their edges there.
    least = max(least, 1.0 if a[0] >= high else 0.0) if a[0] >= low else least
    most = min(most, -1.0 if a[1] < low else 0.0) if a[1] < high else most
    return _flat(least, most)


@kernel
def _product(a: Range, b: Range) -> Rule:
    lower, upper = math.inf, -math.inf
    for x in a:
        for y in b:
            exact = x == 0.0 or y == 0.0
            lower = min(lower, 0.0 if exact else below(x * y, 1.0))
            upper = max(upper, 0.0 if exact else above(x * y, 1.0))
    middle_a, radius_a = middle_and_radius(a[0], a[1])
    middle_b, radius_b = middle_and_radius(b[0], b[1])
    return middle_b, middle_a, -middle_a * middle_b, radius_a * radius_b, lower, upper


@kernel
def _quotient(a: Range, b: Range) -> Rule:
    slope, _, offset, radius, low, high = _curve(Op.POWER.value, b[0], b[1], -1.0)
    if math.isnan(low):
        return _UNDEFINED
    slope_a, weight, shift, spread, lower, upper = _product(a, (low, high))
    # The offsets may cancel, so the reciprocal's own error is charged here.
    radius += RULE_ULPS * EPS * (abs(slope) * max(-b[0], b[1]) + abs(offset) + radius)
    spread += abs(weight) * radius + _LOST_SLOPE * max(-b[0], b[1])
    return slope_a, weight * slope, shift + weight * offset, spread, lower, upper


@kernel
def _nearest_norm(a: Range, b: Range) -> float:
    return math.hypot(max(a[0], -a[1], 0.0), max(b[0], -b[1], 0.0))


@kernel
def _hypot(a: Range, b: Range) -> Rule:
    """A norm lies above each of its tangent planes, and is farthest from one at a corner."""
    lower = max(below(_nearest_norm(a, b), FUNCTION_ULPS), 0.0)
    upper = above(math.hypot(max(-a[0], a[1]), max(-b[0], b[1])), FUNCTION_ULPS)
    if upper == math.inf:
        return _flat(lower, upper)
    middle_a, middle_b = 0.5 * (a[0] + a[1]), 0.5 * (b[0] + b[1])
    norm = max(math.hypot(middle_a, middle_b), 1e-150)
    slope_a, slope_b, gap = middle_a / norm, middle_b / norm, 0.0
    for x in a:
        for y in b:
            gap = max(gap, math.hypot(x, y) - slope_a * x - slope_b * y)
    return slope_a, slope_b, 0.5 * gap, 0.5 * gap, lower, upper


@kernel
def _atan2(a: Range, b: Range) -> Rule:
    """Off the cut, the angle is extreme at corners, and its Hessian has the norm 1/distance²."""
    if b[0] < 0.0 and a[0] < 0.0 <= a[1]:
        return _flat(below(-math.pi, 1.0), above(math.pi, 1.0))
    lower, upper = math.inf, -math.inf
    for y in a:
        for x in b:
            angle = math.atan2(y + 0.0, x + 0.0)
            lower, upper = min(lower, below(angle, FUNCTION_ULPS)), max(upper, above(angle, FUNCTION_ULPS))
    nearest = _nearest_norm(a, b)
    if not 1e-150 < nearest < 1e150:
        return _flat(lower, upper)
    y, radius_y = middle_and_radius(a[0], a[1])
    x, radius_x = middle_and_radius(b[0], b[1])
    norm = math.hypot(x, y)
    slope_y, slope_x, reach = x / norm / norm, -y / norm / norm, math.hypot(radius_x, radius_y) / nearest
    return slope_y, slope_x, math.atan2(y, x) - slope_y * y - slope_x * x, 0.5 * reach * reach, lower, upper


@kernel
def _curve(op: int, low: float, high: float, parameter: float) -> Rule:
    """The secant, and the curve's least and greatest deviation from it, one monotone piece at a time."""
    if not is_defined(op, low, high, parameter):
        return _UNDEFINED
    floor, ceiling = limits(op, low, parameter)
    if is_periodic(op) and (high - low > 8.0 * QUARTER_TURN or max(-low, high) > _LARGEST_ANGLE):
        return _flat(floor, ceiling)
    low, high = low + 0.0, high + 0.0  # at -0 a root's derivative has the wrong sign
    value, derivative = curve(op, low, parameter)
    end = curve(op, high, parameter)
    slope = (end[0] - value) / (high - low) if high > low else 0.0
    linear = abs(slope) * max(-low, high) + abs(value) + abs(end[0]) < 1e300
    least = greatest = value - slope * low
    lower, upper = _value_range(low, value)
    left = low
    while left < high:
        right = min(_next_break(op, left), high)
        value, next_derivative = end if right == high else curve(op, right, parameter)
        value_low, value_high = _value_range(right, value)
        lower, upper = min(lower, value_low), max(upper, value_high)
        least, greatest = min(least, value - slope * right), max(greatest, value - slope * right)
        if linear and derivative < slope < next_derivative:
            least = min(least, -_peak(op, parameter, slope, left, right, -1.0, -greatest))
        elif linear and derivative > slope > next_derivative:
            greatest = max(greatest, _peak(op, parameter, slope, left, right, 1.0, least))
        left, derivative = right, next_derivative
    radius = 0.5 * (greatest - least) + _LOST_SLOPE * (high - low) if linear else math.inf
    return slope, 0.0, 0.5 * (least + greatest), radius, max(lower, floor), min(upper, ceiling)


@kernel
def _value_range(x: float, value: float) -> Range:
    if x == 0.0 and value == 0.0:
        return 0.0, 0.0
    return below(value, FUNCTION_ULPS), above(value, FUNCTION_ULPS)


@kernel
def _next_break(op: int, x: float) -> float:
    if not is_periodic(op):
        return 0.0 if x < 0.0 else math.inf
    turn = math.floor(x / QUARTER_TURN)
    while turn * QUARTER_TURN <= x:
        turn += 1
    return turn * QUARTER_TURN


@kernel
def _peak(op: int, parameter: float, slope: float, left: float, right: float, sign: float, base: float) -> float:
    """An upper bound on the concave function sign·(curve(x) − slope·x) over [left, right].

    The tangent at a bracket's middle bounds the bracket. Halve it until that costs little of the height
    above `base`: on a narrow range, at once.
    """
    bound = math.inf
    for _ in range(60):
        x = 0.5 * left + 0.5 * right
        value, derivative = curve(op, x, parameter)
        height, rise = sign * (value - slope * x), sign * (derivative - slope)
        excess = abs(rise) * max(right - x, x - left)
        bound = min(bound, height + excess)
        if excess <= 0.02 * (height - base) + EPS * abs(value):
            break
        left, right = (x, right) if rise > 0.0 else (left, x)
    return bound
