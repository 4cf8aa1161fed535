"""ONNX's activations that are composed of the graph's operations."""

import math

import numpy as np

from closedloop.operations import Op
from verifier.read.networks.arithmetic import Operators
from verifier.read.networks.tensors import Tensor, Tensors, Variable, finite, is_integer, reshape, typed


def _default(value: float) -> float:
    """ONNX's attributes are float32, and so are their defaults."""
    return float(np.float32(value))


def _leaky(t: Tensors, x: Tensor, slope: Tensor | float) -> Tensor:
    """The larger of x and slope·x, which takes one relaxation. For a slope above 1 it is the smaller."""
    sign = np.where(finite(slope) > 1, -1.0, 1.0)
    x = t.apply(Op.MULTIPLY, x, sign)
    return t.apply(Op.MULTIPLY, t.apply(Op.MAX, x, t.apply(Op.MULTIPLY, x, slope)), sign)


def _parametric(t: Tensors, x: Tensor, slope: Tensor) -> Tensor:
    if t.opset < 7 and slope.ndim == 1:  # one for each channel
        slope = reshape(slope, slope.shape + (1,) * (x.ndim - 2))
    return _leaky(t, x, slope)


def _selu(
    t: Tensors, x: Tensor, *, alpha: float = _default(1.6732632423543772), gamma: float = _default(1.0507009873554805)
) -> Tensor:
    return t.apply(Op.MULTIPLY, t.apply(Op.ELU, x, alpha), gamma)


def _celu(t: Tensors, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    if not alpha > 0:
        raise ValueError("`alpha` must be above 0")
    return t.apply(Op.MULTIPLY, t.apply(Op.ELU, t.apply(Op.DIVIDE, x, alpha), 1.0), alpha)


def _clip(t: Tensors, x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    integer = is_integer(x)
    for op, end, no_end in ((Op.MAX, min, -math.inf), (Op.MIN, max, math.inf)):
        if end is not None and (isinstance(end, Variable) or np.any(end != no_end)):
            x = t.apply(op, x, end)
    return typed(x, integer)


def _hard_sigmoid(t: Tensors, x: Tensor, *, alpha: float = _default(0.2), beta: float = 0.5) -> Tensor:
    return _clip(t, t.apply(Op.ADD, t.apply(Op.MULTIPLY, x, alpha), beta), 0.0, 1.0)


def _hard_swish(t: Tensors, x: Tensor) -> Tensor:
    return t.apply(Op.MULTIPLY, x, t.apply(Op.DIVIDE, _clip(t, t.apply(Op.ADD, x, 3.0), 0.0, 6.0), 6.0))


def _swish(t: Tensors, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return t.apply(Op.MULTIPLY, x, t.apply(Op.SIGMOID, t.apply(Op.MULTIPLY, x, alpha)))


def _gelu(t: Tensors, x: Tensor, *, approximate: str = "none") -> Tensor:
    """As in an expression, the formula's constants mean their nearest float64."""
    if approximate == "tanh":  # (1 + tanh(y))/2 = sigmoid(2y)
        cubic = t.apply(Op.ADD, x, t.apply(Op.MULTIPLY, t.apply(Op.POWER, x, 3.0), 0.044715))
        return t.apply(Op.MULTIPLY, x, t.apply(Op.SIGMOID, t.apply(Op.MULTIPLY, cubic, math.sqrt(8 / math.pi))))
    if approximate != "none":
        raise ValueError(f"`{approximate}` is not a form of Gelu")
    doubled = t.apply(Op.ADD, t.apply(Op.ERF, t.apply(Op.MULTIPLY, x, math.sqrt(0.5))), 1.0)
    return t.apply(Op.MULTIPLY, x, t.apply(Op.MULTIPLY, doubled, 0.5))


OPERATORS: Operators = {
    "LeakyRelu": lambda t, x, *, alpha=_default(0.01): _leaky(t, x, alpha),  # noqa: B008
    "PRelu": _parametric,
    "Elu": lambda t, x, *, alpha=1.0: t.apply(Op.ELU, x, alpha),
    "Selu": _selu,
    "Celu": _celu,
    "Clip": _clip,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": _hard_swish,
    "Swish": _swish,
    "Mish": lambda t, x: t.apply(Op.MULTIPLY, x, t.apply(Op.TANH, t.apply(Op.SOFTPLUS, x))),
    "Gelu": _gelu,
    "Erfc": lambda t, x: t.apply(Op.SUBTRACT, 1.0, t.apply(Op.ERF, x)),  # not in the standard, but tf2onnx writes it
    "ThresholdedRelu": lambda t, x, *, alpha=1.0: t.apply(Op.WHERE, x, 0.0, t.apply(Op.LESS, alpha, x)),
}
