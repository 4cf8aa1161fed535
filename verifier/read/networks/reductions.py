"""ONNX's operators that combine the elements along an axis."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from closedloop.expression import Scope
from closedloop.operations import Op
from verifier.read.networks.arithmetic import Operators
from verifier.read.networks.layout import Sizes
from verifier.read.networks.tensors import (
    Tensor,
    Tensors,
    Variable,
    check_size,
    integers,
    is_integer,
    move,
    reshape,
    typed,
)

type Reduction = Callable[[Tensors, Tensor], Tensor]
"""Along the last axis."""


def mean(t: Tensors, x: Tensor) -> Tensor:
    return t.apply(Op.DIVIDE, t.total(x), x.shape[-1])


def sum_of_squares(t: Tensors, x: Tensor) -> Tensor:
    """The ReLU changes no value. It keeps rounding outward from taking the sum below 0, where it has no root."""
    return t.apply(Op.RELU, t.total(t.apply(Op.MULTIPLY, x, x)))


def folded(op: Op, t: Tensors, x: Tensor) -> Tensor:
    return t.fold(partial(t.apply, op), x)


def _log_sum_exp(t: Tensors, x: Tensor) -> Tensor:
    """log(eᵃ + eᵇ) = a + softplus(b − a), which is smooth and cannot overflow."""
    return t.fold(lambda a, b: t.apply(Op.ADD, a, t.apply(Op.SOFTPLUS, t.apply(Op.SUBTRACT, b, a))), x)


def reduce_axes(reduction: Reduction, t: Tensors, x: Tensor, axes: Sequence[int], keepdims: int = 1) -> Tensor:
    axes = sorted(t.axis(x, axis) for axis in axes)
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    sizes = [x.shape[axis] for axis in kept]
    result = reduction(t, move(x, lambda array: array.transpose(*kept, *axes).reshape(*sizes, -1)))
    return reshape(result, [size if axis in kept else 1 for axis, size in enumerate(x.shape)] if keepdims else sizes)


def _reduce(
    reduction: Reduction,
    t: Tensors,
    x: Tensor,
    axes: Sizes | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    if is_integer(x) and reduction in (mean, _norm, _log_sum_exp):
        raise ValueError("it is not supported for integers")
    chosen = ([] if axes is None else integers(axes)) or range(0 if noop_with_empty_axes else x.ndim)
    result = typed(reduce_axes(reduction, t, x, chosen, keepdims), is_integer(x))
    if result.size == 1 and reduction in (_log_sum_exp, _REDUCTIONS["Max"]):  # a distribution takes it from its scores
        t.ranked_as[t.places(t.apply(Op.SUBTRACT, x, result)).tobytes()] = t.places(x)
    return result


def _norm(t: Tensors, x: Tensor) -> Tensor:
    return t.apply(Op.SQRT, sum_of_squares(t, x))


def _softmax(logarithmic: bool, t: Tensors, x: Tensor, *, axis: int | None = None) -> Tensor:
    """The sigmoid of each score's lead over the rest together. It stays in [0, 1], and reads the score once."""
    if t.opset < 13:  # the axes from `axis` on count as one
        axis = t.axis(x, 1 if axis is None else axis)
        scores = reshape(x, (*x.shape[:axis], -1))
    else:
        axis = t.axis(x, -1 if axis is None else axis)
        scores = x
    rows, count = move(scores, lambda array: array.swapaxes(axis, -1)), scores.shape[axis]
    if count == 1:
        return np.full(x.shape, 0.0 if logarithmic else 1.0)
    check_size([x.size, count], Variable(t.places(x)))
    others = (np.arange(count)[:, None] + np.arange(1, count)) % count
    rest = _log_sum_exp(t, move(rows, lambda array: array[..., others]))
    if logarithmic:
        shares = t.apply(Op.NEGATE, t.apply(Op.SOFTPLUS, t.apply(Op.SUBTRACT, rest, rows)))
    else:
        shares = t.apply(Op.SIGMOID, t.apply(Op.SUBTRACT, rows, rest))
    if x.size == count:
        t.ranked_as[t.places(shares).tobytes()] = t.places(x)
    return move(shares, lambda array: array.swapaxes(axis, -1).reshape(x.shape))


def _winner(sign: float, t: Tensors, x: Tensor) -> Tensor:
    """Built as the expression `argmax` is, so that the methods see the same decisions."""
    places, scope = t.places(x), Scope(t.builder, {})
    for shifted, plain in reversed(t.ranked_as.items()):
        places = plain if shifted == places.tobytes() else places
    rows = t.places(t.apply(Op.MULTIPLY, Variable(places), sign)).reshape(-1, x.shape[-1])
    winners = [t.of_node(scope.node(scope.argmax(*t.scalars(Variable(row))))).places for row in rows]
    return Variable(np.reshape(winners, x.shape[:-1]))


def _argmax(
    sign: float, t: Tensors, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Tensor:
    if select_last_index:
        first = _argmax(sign, t, move(x, partial(np.flip, axis=axis)), axis=axis, keepdims=keepdims)
        return typed(t.apply(Op.SUBTRACT, x.shape[axis] - 1, first), True)
    return typed(reduce_axes(partial(_winner, sign), t, x, [axis], keepdims), True)


_REDUCTIONS: dict[str, Reduction] = {
    "Sum": Tensors.total,
    "Mean": mean,
    "Max": partial(folded, Op.MAX),
    "Min": partial(folded, Op.MIN),
    "Prod": partial(folded, Op.MULTIPLY),
    "SumSquare": sum_of_squares,
    "L1": lambda t, x: t.total(t.apply(Op.ABS, x)),
    "L2": _norm,
    "LogSumExp": _log_sum_exp,
}

OPERATORS: Operators = {
    **{f"Reduce{name}": partial(_reduce, reduction) for name, reduction in _REDUCTIONS.items()},
    "Softmax": partial(_softmax, False),
    "LogSoftmax": partial(_softmax, True),
    "ArgMax": partial(_argmax, 1.0),
    "ArgMin": partial(_argmax, -1.0),
}
