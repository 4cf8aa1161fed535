"""The operations of the graph, and what each one means.

NaN stands for "undefined" (a root of a negative number, a division by zero) and spreads through every
operation, except from the branch that `WHERE` does not take. Conditions are the numbers 0 and 1.

A *curve* is a function of one argument. To add one, give it an entry in `Op` and `ELEMENTWISE` and a line in
`curve`, and in the three functions after it where the default is wrong. Its relaxation follows from those.
"""

import math
from collections.abc import Callable
from enum import IntEnum, auto

import numpy as np

from closedloop.arrays import Floats
from closedloop.jit import kernel


class Op(IntEnum):
    # Structure
    INPUT = auto()
    CONSTANT = auto()
    PICK = auto()
    STACK = auto()
    DENSE = auto()
    # Elementwise, each with a rule of its own in relaxations.py
    RELU = auto()
    NEGATE = auto()
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    MIN = auto()
    MAX = auto()
    HYPOT = auto()
    ATAN2 = auto()
    LESS = auto()
    AT_MOST = auto()
    WHERE = auto()  # (if true, if false, condition)
    TURNS = auto()  # (value, low, high): the whole periods from [low, high) to the value. The ends are constants.
    # Curves
    POWER = auto()  # (base, a constant exponent)
    ABS = auto()
    SQRT = auto()
    EXP = auto()
    LOG = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    ATAN = auto()
    TANH = auto()
    SIGMOID = auto()
    SOFTPLUS = auto()
    SOFTSIGN = auto()
    ERF = auto()
    ELU = auto()  # (x, a constant c): x above 0, and c·(exp(x) − 1) below


def _erf(x: Floats) -> Floats:
    from scipy.special import erf  # slow to import

    return erf(x)


ELEMENTWISE: dict[Op, Callable[..., Floats]] = {
    Op.RELU: lambda x: np.maximum(x, 0.0),
    Op.NEGATE: np.negative,
    Op.ADD: np.add,
    Op.SUBTRACT: np.subtract,
    Op.MULTIPLY: np.multiply,
    Op.DIVIDE: np.divide,
    Op.MIN: np.minimum,
    Op.MAX: np.maximum,
    Op.HYPOT: np.hypot,
    Op.ATAN2: lambda y, x: np.arctan2(y + 0.0, x + 0.0),  # the reals have no -0
    Op.LESS: lambda a, b: np.heaviside(b - a, 0.0),
    Op.AT_MOST: lambda a, b: np.heaviside(b - a, 1.0),
    Op.WHERE: lambda a, b, condition: np.where(condition == 1, a, np.where(condition == 0, b, np.nan)),
    Op.TURNS: lambda x, low, high: np.floor((x - low) / (high - low)),
    Op.POWER: lambda base, exponent: base ** np.ravel(exponent)[0],
    Op.ABS: np.abs,
    Op.SQRT: np.sqrt,
    Op.EXP: np.exp,
    Op.LOG: np.log,
    Op.SIN: np.sin,
    Op.COS: np.cos,
    Op.TAN: np.tan,
    Op.ATAN: np.arctan,
    Op.TANH: np.tanh,
    Op.SIGMOID: lambda x: 1.0 / (1.0 + np.exp(-x)),
    Op.SOFTPLUS: lambda x: np.logaddexp(x, 0.0),
    Op.SOFTSIGN: lambda x: np.where(np.isinf(x), np.sign(x), x / (1.0 + np.abs(x))),
    Op.ERF: _erf,
    Op.ELU: lambda x, alpha: np.maximum(x, 0.0) + alpha * np.expm1(np.minimum(x, 0.0)),
}

QUARTER_TURN = math.pi / 2


@kernel
def curve(op: int, x: float, parameter: float) -> tuple[float, float]:
    """A curve's value and derivative, each with a small *relative* error. `parameter` is its constant operand."""
    if op == Op.SIGMOID:
        decay = math.exp(-abs(x))
        larger = 1.0 / (1.0 + decay)
        return (larger if x >= 0.0 else decay * larger), decay * larger * larger
    if op == Op.TANH:
        decay = math.exp(-2.0 * abs(x))
        return math.tanh(x), 4.0 * decay / ((1.0 + decay) * (1.0 + decay))
    if op == Op.POWER:
        if parameter == 2.0:
            return x * x, 2.0 * x
        value = np.power(x, parameter)
        return value, parameter * (value / x if abs(value) > 1e-290 else np.power(x, parameter - 1.0))
    if op == Op.ABS:
        return abs(x), np.sign(x)
    if op == Op.SQRT:
        return math.sqrt(x), 0.5 / math.sqrt(x)
    if op == Op.EXP:
        value = np.exp(x)
        return value, value
    if op == Op.LOG:
        return math.log(x), 1.0 / x
    if op == Op.SIN:
        return math.sin(x), math.cos(x)
    if op == Op.COS:
        return math.cos(x), -math.sin(x)
    if op == Op.TAN:
        value = math.tan(x)
        return value, 1.0 + value * value
    if op == Op.ATAN:
        return math.atan(x), 1.0 / (1.0 + x * x)
    if op == Op.SOFTPLUS:
        decay = math.exp(-abs(x))
        return (x if x > 0.0 else 0.0) + math.log1p(decay), (1.0 if x > 0.0 else decay) / (1.0 + decay)
    if op == Op.SOFTSIGN:
        size = 1.0 + abs(x)
        return (x / size if size < math.inf else np.sign(x)), 1.0 / size / size
    if op == Op.ERF:  # the derivative's error grows as x², but it falls far faster than that
        return math.erf(x), 2.0 / math.sqrt(math.pi) * math.exp(-x * x)
    if op == Op.ELU:  # the derivative at 0 is that of the curved side, since the straight side needs none
        return (x, 1.0) if x > 0.0 else (parameter * math.expm1(x), parameter * math.exp(x))
    return math.nan, math.nan


@kernel
def is_periodic(op: int) -> bool:
    """A curve and its derivative are monotone on each side of 0, or, if periodic, on each quarter turn."""
    return op == Op.SIN or op == Op.COS or op == Op.TAN


@kernel
def is_defined(op: int, low: float, high: float, parameter: float) -> bool:
    """Whether a curve surely has a real value all over [low, high]."""
    if op == Op.SQRT:
        return low >= 0.0
    if op == Op.LOG:
        return low > 0.0
    if op == Op.POWER:
        if parameter < 0.0 and low <= 0.0 <= high:
            return False
        return low >= 0.0 or parameter == np.floor(parameter)
    if op == Op.TAN:  # no pole: the cosine keeps its sign, and has no room to change it twice
        return high - low < 3.14 and math.cos(low) * math.cos(high) > 0.0
    return True


@kernel
def limits(op: int, low: float, parameter: float) -> tuple[float, float]:
    """Values that a curve does not pass from `low` on, so that rounding outward does not either."""
    if op == Op.SIN or op == Op.COS or op == Op.TANH or op == Op.SOFTSIGN or op == Op.ERF:
        return -1.0, 1.0
    if op == Op.SIGMOID:
        return 0.0, 1.0
    if op == Op.ABS or op == Op.SQRT or op == Op.EXP or op == Op.SOFTPLUS:
        return 0.0, math.inf
    if op == Op.POWER and (low >= 0.0 or parameter % 2.0 == 0.0):
        return 0.0, math.inf
    return -math.inf, math.inf
