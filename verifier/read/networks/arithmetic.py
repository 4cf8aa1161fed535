"""ONNX's elementwise arithmetic, comparisons, casts and constants.

Here and in the other modules of operators, a function takes the `Tensors`, a node's inputs by position and its
attributes by name. An attribute that it does not know is therefore an error, and is never ignored.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from closedloop.operations import Op
from verifier.read.networks.protos import FLOAT_TYPES, TYPES, pb
from verifier.read.networks.tensors import (
    Tensor,
    Tensors,
    Variable,
    check_size,
    finite,
    integers,
    is_integer,
    move,
    reshape,
    typed,
)

type Operators = dict[str, Callable[..., Any]]


def _unary(op: Op, t: Tensors, x: Tensor) -> Tensor:
    return typed(t.apply(op, x), op in (Op.NEGATE, Op.ABS, Op.RELU) and is_integer(x))


def _binary(op: Op, t: Tensors, a: Tensor, b: Tensor, *, broadcast: int = 0, axis: int | None = None) -> Tensor:
    if broadcast and axis is not None:  # before opset 7
        b = reshape(b, b.shape + (1,) * (a.ndim - t.axis(a, axis) - b.ndim))
    if op == Op.DIVIDE and is_integer(a):
        raise ValueError("a division of integers is not supported")
    return typed(t.apply(op, a, b), is_integer(a) or op in (Op.LESS, Op.AT_MOST))


def _variadic(op: Op, t: Tensors, *operands: Tensor) -> Tensor:
    return reduce(partial(_binary, op, t), operands)


def _power(t: Tensors, base: Tensor, exponent: Tensor) -> Tensor:
    if is_integer(base):
        raise ValueError("a power of integers is not supported")
    if not isinstance(exponent, Variable) and len(powers := np.unique(finite(exponent))) == 1:
        base = t.apply(Op.MULTIPLY, base, np.ones(exponent.shape))
        return base if powers == 1 else np.ones(base.shape) if powers == 0 else t.apply(Op.POWER, base, exponent)
    if isinstance(base, Variable) or np.any(base <= 0):
        raise ValueError("a power needs one constant exponent, or a constant base above 0")
    return t.apply(Op.EXP, t.apply(Op.MULTIPLY, exponent, t.apply(Op.LOG, base)))


def _where(t: Tensors, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if isinstance(condition, Variable):
        return typed(t.apply(Op.WHERE, a, b, condition), is_integer(a))
    check_size(np.broadcast_shapes(condition.shape, a.shape, b.shape), a, b)
    return t.join(lambda first, second: np.choose(condition == 0, [first, second]), [a, b])


def _both(t: Tensors, a: Tensor, b: Tensor) -> Tensor:
    return _where(t, a, b, np.array(0))


def _equal(t: Tensors, a: Tensor, b: Tensor) -> Tensor:
    return _both(t, _binary(Op.AT_MOST, t, a, b), _binary(Op.AT_MOST, t, b, a))


def _is_nan(t: Tensors, x: Tensor) -> Tensor:
    """False where x is defined, and undefined elsewhere."""
    return typed(t.apply(Op.LESS, 1.0, t.apply(Op.MULTIPLY, x, 0.0)), True)


def _round(t: Tensors, x: Tensor) -> Tensor:
    """A policy for switches rounds a probability. A half goes to 0, which is even."""
    node = t.builder.nodes[t.node(x)]
    if node.op != Op.SIGMOID:
        raise ValueError("only a sigmoid can be rounded. Write other steps with `where` in the scenario")
    return t.apply(Op.LESS, 0.0, t.of_node(node.arguments[0], x.shape))


def _one_hot(t: Tensors, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    """A negative index counts from the end."""
    if not is_integer(indices):
        raise ValueError("its indices must be integers")
    (count,) = integers(depth)
    check_size([indices.size, count], indices)
    column, levels = reshape(indices, (*indices.shape, 1)), np.arange(count)
    is_on = _where(t, _equal(t, column, levels), np.array(1), _equal(t, column, levels - count))
    off, on = (move(values, partial(np.take, indices=place)) for place in (0, 1))
    return move(_where(t, is_on, on, off), partial(np.moveaxis, source=-1, destination=axis))


def _cast(t: Tensors, x: Tensor, *, to: int, saturate: int = 1) -> Tensor:
    """The function is real-valued, so a cast from one precision to another changes nothing."""
    if to in FLOAT_TYPES:
        return typed(x, False)
    if to in TYPES and not isinstance(x, Variable):
        return (x if is_integer(x) else finite(x)).astype(TYPES[to]).astype(np.int64)
    if to == pb.TensorProto.BOOL and is_integer(x):
        return _binary(Op.LESS, t, np.array(0), _unary(Op.ABS, t, x))
    if to in TYPES and is_integer(x):
        return x
    raise ValueError("only a cast to floats, or of integers to int32, int64 or bool, is supported")


def _constant(t: Tensors, **value: Any) -> Tensor:
    """Its one attribute is named for its type."""
    (content,) = value.values()
    if isinstance(content, str):
        raise ValueError("text is not supported")
    return np.asarray(content)


def _filled(t: Tensors, shape: Tensor, *, value: np.ndarray | None = None) -> Tensor:
    check_size(sizes := integers(shape))
    return np.full(sizes, 0.0 if value is None else value.item())


_UNARY = {
    **{op.name.title(): op for op in (Op.ABS, Op.SQRT, Op.EXP, Op.LOG, Op.SIN, Op.COS, Op.TAN, Op.ATAN)},
    **{op.name.title(): op for op in (Op.RELU, Op.TANH, Op.SIGMOID, Op.SOFTPLUS, Op.SOFTSIGN, Op.ERF)},
    "Neg": Op.NEGATE,
}
_BINARY = {
    "Add": Op.ADD,
    "Sub": Op.SUBTRACT,
    "Mul": Op.MULTIPLY,
    "Div": Op.DIVIDE,
    "Less": Op.LESS,
    "LessOrEqual": Op.AT_MOST,
}

OPERATORS: Operators = {
    **{name: partial(_unary, op) for name, op in _UNARY.items()},
    **{name: partial(_binary, op) for name, op in _BINARY.items()},
    "Sum": partial(_variadic, Op.ADD),
    "Min": partial(_variadic, Op.MIN),
    "Max": partial(_variadic, Op.MAX),
    "Mean": lambda t, *operands: t.apply(Op.DIVIDE, _variadic(Op.ADD, t, *operands), len(operands)),
    "Reciprocal": lambda t, x: t.apply(Op.DIVIDE, 1.0, x),
    "Expm1": lambda t, x: t.apply(Op.SUBTRACT, t.apply(Op.EXP, x), 1.0),
    "Log1p": lambda t, x: t.apply(Op.LOG, t.apply(Op.ADD, x, 1.0)),
    "Pow": _power,
    "Sign": lambda t, x: typed(t.apply(Op.SUBTRACT, t.apply(Op.LESS, 0, x), t.apply(Op.LESS, x, 0)), is_integer(x)),
    "Greater": lambda t, a, b: _binary(Op.LESS, t, b, a),
    "GreaterOrEqual": lambda t, a, b: _binary(Op.AT_MOST, t, b, a),
    "Equal": _equal,
    "IsNaN": _is_nan,
    "Round": _round,
    "OneHot": _one_hot,
    "And": _both,
    "Or": lambda t, a, b: _where(t, a, np.array(1), b),
    "Not": lambda t, x: _where(t, x, np.array(0), np.array(1)),
    "Where": _where,
    "Cast": _cast,
    "CastLike": lambda t, x, other, saturate=1: _cast(
        t, x, to=pb.TensorProto.INT64 if is_integer(other) else pb.TensorProto.DOUBLE
    ),
    "Constant": _constant,
    "ConstantOfShape": _filled,
}
