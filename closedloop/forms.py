"""Affine arithmetic on blocks of boxes: the kernels behind `enclose`.

`work[slot, row, lane]` describes one value on one box in two ways, and each tightens the other:

    LOWER ≤ value ≤ UPPER    and    |value − (CENTRE + Σ slope_j·ξ_j)| ≤ REMAINDER,

with one symbol ξ_j in [−1, 1] for each input that varies, and for some relaxations. SIZE bounds the sum of
the form's magnitudes, to which rounding errors are proportional. LOWER and UPPER are NaN if the value may be
undefined. A form that overflowed has no finite SIZE, and every comparison is written so as to ignore it.
"""

import math

import numpy as np

from closedloop.arrays import Floats, Ints
from closedloop.jit import kernel, kernel_part
from closedloop.matmul import TILE, multiply
from closedloop.operations import Op
from closedloop.program import Program
from closedloop.relaxations import RULE_ULPS, relax, relax_relu
from closedloop.rounding import EPS, UNDERFLOW, middle_and_radius, sum_above, sum_below

# A dense layer multiplies the rows from REMAINDER by |weights|, and those from MIDDLE by the weights.
LOWER, UPPER, SIZE, REMAINDER, HALF_WIDTH, MIDDLE, CENTRE, SLOPES = range(8)
SLOPE_A, SLOPE_B, OFFSET, RADIUS, RULE_LOWER, RULE_UPPER = range(6)
type Rows = tuple[int, int]


@kernel
def run_blocks(
    start: int,
    stop: int,
    program: Program,
    layout: tuple[int, int, float],
    gaussian: Rows,
    varying: Ints,
    low: Floats,
    high: Floats,
    zonotopes: Floats,
    lower: Floats,
    upper: Floats,
    forms: Floats,
) -> None:
    """`layout` is the lanes in a block, the spare symbols, and the share of a value's radius that earns one.

    `low`, `high`, `lower` and `upper` are (values, boxes). If `zonotopes` is not empty, it gives the inputs' forms
    as (boxes, inputs, centre and slopes), and `forms` takes the outputs' as (boxes, outputs, remainder, centre
    and slopes). Otherwise each of the `varying` inputs gets a symbol. The slopes of the `gaussian` symbols count
    by their 2-norm in the ranges of the outputs, and of the operands of all that is not linear.
    """
    lanes, spare, share = layout
    symbols = zonotopes.shape[2] - 1 if len(zonotopes) else len(varying)
    work = np.empty((program.slots, SLOPES + symbols + spare, lanes))
    rule = np.empty((6, lanes))
    heights = np.empty(program.slots, np.int64)  # how many rows of each slot are filled
    next_symbol = np.empty(lanes, np.int64)
    normal = SLOPES + gaussian[0], SLOPES + gaussian[1]
    for first in range(start * lanes, stop * lanes, lanes):
        count = min(lanes, low.shape[1] - first)
        _load(work, heights, SLOPES + symbols, varying, low, high, zonotopes, first, count)
        _run(program, work, heights, SLOPES + symbols, rule, next_symbol, share, normal)
        for i in range(len(lower)):
            slot = program.output + i
            if normal[0] < normal[1]:
                _tighten_gaussian(work, heights[slot], slot, normal)
            for lane in range(count):
                least, most = work[slot, LOWER, lane], work[slot, UPPER, lane]
                defined = least <= most
                lower[i, first + lane] = least if defined else -math.inf
                upper[i, first + lane] = most if defined else math.inf
                if len(zonotopes):
                    usable = defined and work[slot, SIZE, lane] < math.inf
                    forms[first + lane, i, 0] = work[slot, REMAINDER, lane] if usable else math.inf
                    for row in range(CENTRE, heights[slot] if usable else 0):
                        forms[first + lane, i, 1 + row - CENTRE] = work[slot, row, lane]


@kernel_part
def _run(
    program: Program,
    work: Floats,
    heights: Ints,
    height: int,
    rule: Floats,
    next_symbol: Ints,
    share: float,
    normal: Rows,
) -> None:
    code, numbers = program.code, program.numbers
    for lane in range(work.shape[2]):
        next_symbol[lane] = height
    for line in range(len(code)):
        op, target, size = code[line, 0], code[line, 1], code[line, 2]
        a, b, c = code[line, 3], code[line, 4], code[line, 5]
        if op == Op.DENSE:
            _dense(work, heights, height, numbers[c:], a, b, target, size)
            continue
        for i in range(size):
            if op == Op.CONSTANT:
                _constant(work, heights, target + i, numbers[c + i])
                continue
            _extend(work, heights, a + i, height)
            if op == Op.STACK:
                for row in range(height):
                    for lane in range(work.shape[2]):
                        work[target + i, row, lane] = work[a + i, row, lane]
            else:
                _extend(work, heights, b + i, height)
                if normal[0] < normal[1] and not _is_linear(work, op, a + i, b + i):
                    _tighten_gaussian(work, height, a + i, normal)
                    _tighten_gaussian(work, height, b + i, normal)
                if op == Op.RELU:
                    _relu_rule(work, a + i, rule)
                else:
                    _rule(work, height, op, a + i, b + i, c + i, rule)
                height = _apply(work, height, rule, a + i, b + i, target + i, next_symbol, share)
            heights[target + i] = height


@kernel
def _load(
    work: Floats,
    heights: Ints,
    height: int,
    varying: Ints,
    low: Floats,
    high: Floats,
    zonotopes: Floats,
    first: int,
    count: int,
) -> None:
    for slot in range(len(low)):
        heights[slot] = SLOPES
        _extend(work, heights, slot, height)
        for lane in range(work.shape[2]):
            box = first + min(lane, count - 1)
            least, most = low[slot, box], high[slot, box]
            middle, radius = middle_and_radius(least, most)
            defined = least <= most
            work[slot, LOWER, lane] = least if defined else math.nan
            work[slot, UPPER, lane] = most if defined else math.nan
            work[slot, CENTRE, lane], work[slot, REMAINDER, lane] = middle, radius
            work[slot, SIZE, lane] = abs(middle) + radius
            if len(zonotopes):
                work[slot, REMAINDER, lane] = 0.0 if defined else math.inf
                for row in range(CENTRE, height):
                    work[slot, row, lane] = zonotopes[box, slot, row - CENTRE]
        if len(zonotopes):
            _tighten(work, height, slot)
    for symbol in range(len(varying)):
        slot = varying[symbol]
        for lane in range(work.shape[2]):
            if work[slot, REMAINDER, lane] < math.inf:
                work[slot, SLOPES + symbol, lane] = work[slot, REMAINDER, lane]
                work[slot, REMAINDER, lane] = 0.0


@kernel
def _constant(work: Floats, heights: Ints, slot: int, value: float) -> None:
    heights[slot] = SLOPES
    centre, remainder = middle_and_radius(value, value)
    for lane in range(work.shape[2]):
        work[slot, LOWER, lane] = work[slot, UPPER, lane] = value
        work[slot, CENTRE, lane], work[slot, REMAINDER, lane] = centre, remainder
        work[slot, SIZE, lane] = abs(centre) + remainder


@kernel
def _extend(work: Floats, heights: Ints, slot: int, height: int) -> None:
    """A value does not depend on the symbols that came after it."""
    for row in range(heights[slot], height):
        for lane in range(work.shape[2]):
            work[slot, row, lane] = 0.0
    heights[slot] = height


@kernel_part
def _dense(
    work: Floats, heights: Ints, height: int, numbers: Floats, source: int, inputs: int, target: int, size: int
) -> None:
    rounding = (inputs + 8) * EPS  # of a dot product, relative to the sum of its terms' sizes
    shape = (-(-size // TILE) * TILE, -(-inputs // TILE) * TILE)
    # Inputs that are 0 on every box go last, and are left out. After a ReLU, that is often half of them.
    terms, live, dead = np.empty(shape[1], np.int64), 0, shape[1]
    for term in range(inputs, shape[1]):
        dead -= 1
        terms[dead] = term
    for slot in range(source, source + inputs):
        _extend(work, heights, slot, height)
        zeros = 0
        for lane in range(work.shape[2]):
            middle = 0.5 * (work[slot, LOWER, lane] + work[slot, UPPER, lane])
            half = 0.5 * (work[slot, UPPER, lane] - work[slot, LOWER, lane])
            work[slot, MIDDLE, lane] = middle
            is_zero = (
                (work[slot, LOWER, lane] == 0.0) & (work[slot, UPPER, lane] == 0.0) & (work[slot, SIZE, lane] == 0.0)
            )
            underflow = 0.0 if is_zero else UNDERFLOW
            work[slot, HALF_WIDTH, lane] = half + rounding * (abs(middle) + half) + underflow
            work[slot, REMAINDER, lane] += rounding * work[slot, SIZE, lane] + underflow
            zeros += is_zero
        if zeros == work.shape[2]:
            dead -= 1
            terms[dead] = slot - source
        else:
            terms[live] = slot - source
            live += 1
    terms = terms[: -(-live // TILE) * TILE]
    count = shape[0] * shape[1]
    weights, magnitudes = numbers[:count].reshape(shape), numbers[count : 2 * count].reshape(shape)
    flat, last, lanes = work.reshape((len(work), -1)), source + inputs - 1, work.shape[2]
    multiply(magnitudes, terms, flat, source, last, flat, target, REMAINDER * lanes, MIDDLE * lanes)
    multiply(weights, terms, flat, source, last, flat, target, MIDDLE * lanes, height * lanes)
    for slot in range(target, target + size):
        offset = numbers[2 * count + slot - target]
        allowance = 4.0 * EPS * abs(offset) + UNDERFLOW
        for lane in range(work.shape[2]):
            middle, half = work[slot, MIDDLE, lane] + offset, work[slot, HALF_WIDTH, lane] + allowance
            finite = abs(middle) + half < math.inf
            work[slot, LOWER, lane] = middle - half if finite else math.nan
            work[slot, UPPER, lane] = middle + half if finite else math.nan
            work[slot, CENTRE, lane] += offset
            work[slot, REMAINDER, lane] += allowance
        heights[slot] = height
        _tighten(work, height, slot)


@kernel
def _tighten(work: Floats, height: int, slot: int) -> None:
    """Set SIZE, and narrow the interval to the form's range."""
    for lane in range(work.shape[2]):
        work[slot, SIZE, lane] = work[slot, REMAINDER, lane]
    for row in range(SLOPES, height):
        for lane in range(work.shape[2]):
            work[slot, SIZE, lane] += abs(work[slot, row, lane])
    for lane in range(work.shape[2]):
        centre, radius = work[slot, CENTRE, lane], work[slot, SIZE, lane]
        radius += height * EPS * (abs(centre) + radius)
        least, most = work[slot, LOWER, lane], work[slot, UPPER, lane]
        work[slot, LOWER, lane] = centre - radius if centre - radius > least else least
        work[slot, UPPER, lane] = centre + radius if centre + radius < most else most
        work[slot, SIZE, lane] = abs(centre) + radius


@kernel
def _is_linear(work: Floats, op: int, a: int, b: int) -> bool:
    """So for all that `count_ranges` leaves out."""
    fixed_a = fixed_b = True
    for lane in range(work.shape[2]):
        fixed_a &= not work[a, LOWER, lane] < work[a, UPPER, lane]
        fixed_b &= not work[b, LOWER, lane] < work[b, UPPER, lane]
    is_scaling = (op == Op.MULTIPLY and (fixed_a or fixed_b)) or (op == Op.DIVIDE and fixed_b)
    return is_scaling or op == Op.NEGATE or op == Op.ADD or op == Op.SUBTRACT or op == Op.WHERE


@kernel
def _tighten_gaussian(work: Floats, height: int, slot: int, normal: Rows) -> None:
    for lane in range(work.shape[2]):
        total = squares = 0.0
        for row in range(normal[0], min(normal[1], height)):
            total += abs(work[slot, row, lane])
            squares += work[slot, row, lane] ** 2
        centre, size = work[slot, CENTRE, lane], work[slot, SIZE, lane]
        radius = size - abs(centre) - total + math.sqrt(squares) + 4 * height * EPS * size + 1e-150
        least, most = work[slot, LOWER, lane], work[slot, UPPER, lane]
        work[slot, LOWER, lane] = centre - radius if centre - radius > least else least
        work[slot, UPPER, lane] = centre + radius if centre + radius < most else most


@kernel
def _relu_rule(work: Floats, a: int, rule: Floats) -> None:
    for lane in range(work.shape[2]):
        least, most = work[a, LOWER, lane], work[a, UPPER, lane]
        slope, radius = relax_relu(least, most)
        rule[SLOPE_A, lane], rule[SLOPE_B, lane] = slope, 0.0
        rule[OFFSET, lane] = rule[RADIUS, lane] = radius
        rule[RULE_LOWER, lane] = 0.0 if least < 0.0 else least
        rule[RULE_UPPER, lane] = 0.0 if most < 0.0 else most


@kernel_part
def _rule(work: Floats, height: int, op: int, a: int, b: int, c: int, rule: Floats) -> None:
    for lane in range(work.shape[2]):  # RADIUS is borrowed for the radius of a − b
        rounding = height * EPS * (work[a, SIZE, lane] + work[b, SIZE, lane])
        rule[RADIUS, lane] = work[a, REMAINDER, lane] + work[b, REMAINDER, lane] + rounding
    for row in range(SLOPES, height if a != b else SLOPES):
        for lane in range(work.shape[2]):
            rule[RADIUS, lane] += abs(work[a, row, lane] - work[b, row, lane])
    for lane in range(work.shape[2]):
        range_a = work[a, LOWER, lane], work[a, UPPER, lane]
        range_b = work[b, LOWER, lane], work[b, UPPER, lane]
        least = most = 0.0
        if a != b:
            centre, radius = work[a, CENTRE, lane] - work[b, CENTRE, lane], rule[RADIUS, lane]
            least, most = sum_below(range_a[0], -range_b[1]), sum_above(range_a[1], -range_b[0])
            least = centre - radius if centre - radius > least else least
            most = centre + radius if centre + radius < most else most
        condition = work[c, LOWER, lane], work[c, UPPER, lane]
        found = relax(op, range_a, range_b, condition, (least, most))
        rule[SLOPE_A, lane], rule[SLOPE_B, lane], rule[OFFSET, lane], rule[RADIUS, lane] = found[:4]
        rule[RULE_LOWER, lane], rule[RULE_UPPER, lane] = found[4:]


@kernel
def _scaled(slope: float, magnitude: float) -> float:
    return 0.0 if slope == 0.0 else abs(slope) * magnitude


@kernel
def _apply(
    work: Floats, height: int, rule: Floats, a: int, b: int, target: int, next_symbol: Ints, share: float
) -> int:
    """Write the rule's form to `target`. Returns the height, which grows if a new symbol is used."""
    worthy = 0
    for lane in range(work.shape[2]):
        slope_a, slope_b = rule[SLOPE_A, lane], rule[SLOPE_B, lane]
        offset, radius = rule[OFFSET, lane], rule[RADIUS, lane]
        size = _scaled(slope_a, work[a, SIZE, lane]) + _scaled(slope_b, work[b, SIZE, lane])
        carried = _scaled(slope_a, work[a, REMAINDER, lane]) + _scaled(slope_b, work[b, REMAINDER, lane])
        carried += RULE_ULPS * EPS * (size + abs(offset) + abs(radius)) + UNDERFLOW
        middle, half = middle_and_radius(rule[RULE_LOWER, lane], rule[RULE_UPPER, lane])
        linear = carried + radius < half  # otherwise the plain interval is the better form
        rule[SLOPE_A, lane], rule[SLOPE_B, lane] = slope_a if linear else 0.0, slope_b if linear else 0.0
        rule[OFFSET, lane] = offset if linear else middle
        radius, carried = radius if linear else half, carried if linear else 0.0
        earns_symbol = (radius > share * half) & (radius > 1e-9 * abs(middle))
        rule[RADIUS, lane] = radius if earns_symbol else 0.0
        work[target, REMAINDER, lane] = carried if earns_symbol else carried + radius
        worthy += earns_symbol
    for lane in range(work.shape[2]):
        work[target, LOWER, lane], work[target, UPPER, lane] = rule[RULE_LOWER, lane], rule[RULE_UPPER, lane]
    for row in range(CENTRE, height):
        for lane in range(work.shape[2]):
            part_a, part_b = (rule[SLOPE_A, lane] * work[a, row, lane], rule[SLOPE_B, lane] * work[b, row, lane])
            work[target, row, lane] = part_a + part_b
    for lane in range(work.shape[2]):
        work[target, CENTRE, lane] += rule[OFFSET, lane]
    for lane in range(work.shape[2] if worthy else 0):
        row = next_symbol[lane]
        if row == work.shape[1]:
            work[target, REMAINDER, lane] += rule[RADIUS, lane]
        elif rule[RADIUS, lane] > 0.0:
            if row == height:
                for other in range(work.shape[2]):
                    work[target, row, other] = 0.0
                height += 1
            work[target, row, lane] = rule[RADIUS, lane]
            next_symbol[lane] += 1
    _tighten(work, height, target)
    return height
