"""ONNX's dense layers and normalisations."""

import math

import numpy as np

from closedloop.operations import Op
from verifier.read.networks import limits
from verifier.read.networks.arithmetic import Operators
from verifier.read.networks.reductions import mean, reduce_axes, sum_of_squares
from verifier.read.networks.tensors import (
    Tensor,
    Tensors,
    Variable,
    check_size,
    finite,
    is_integer,
    move,
    reshape,
    typed,
)

_EPSILON = float(np.float32(1e-5))


def _product(t: Tensors, a: Tensor, b: Tensor) -> Tensor:
    """numpy's `matmul`."""
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"the shapes {a.shape} and {b.shape} do not make a dense layer")
    if not isinstance(b, Variable) and b.ndim <= 2:
        matrix = finite(b).reshape(len(b), -1).T
        limits.WEIGHTS.check(a.size * len(matrix))
        check_size(shape := a.shape[:-1] + b.shape[1:], Variable(places := t.places(a)))
        return Variable(
            np.reshape([t.dense(Variable(row), matrix).places for row in places.reshape(-1, len(b))], shape)
        )
    if not isinstance(a, Variable) and a.ndim <= 2:
        flipped = _product(t, _transposed(b), a.T)
        return _transposed(flipped) if min(a.ndim, b.ndim) > 1 else flipped
    if b.ndim == 1:
        return t.total(t.apply(Op.MULTIPLY, a, b))
    columns = _transposed(b) if a.ndim == 1 else move(_transposed(b), lambda array: array[..., None, :, :])
    return t.total(t.apply(Op.MULTIPLY, move(a, lambda array: array[..., None, :]), columns))


def _transposed(x: Tensor) -> Tensor:
    return move(x, np.matrix_transpose) if x.ndim > 1 else x


def _gemm(
    t: Tensors,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 0,
) -> Tensor:
    if a.ndim > 2 and t.opset < 29:  # MATLAB's early exports leave it to Gemm to flatten
        a = reshape(a, (a.shape[0], -1))
    product = _product(t, _transposed(a) if transA else a, _transposed(b) if transB else b)
    scaled = t.apply(Op.MULTIPLY, product, alpha)
    return scaled if c is None else t.apply(Op.ADD, scaled, t.apply(Op.MULTIPLY, c, beta))


def _batch_normalisation(
    t: Tensors,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    centre: Tensor,
    variance: Tensor,
    *,
    epsilon: float = _EPSILON,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
    is_test: int = 1,
    num_outputs: int,
) -> Tensor:
    """The factor stays a part of the graph, since float64 would round it."""
    if training_mode or num_outputs > 1:
        raise ValueError("it is in training mode, and so depends on the batch. Call `eval()` before the export")
    scale, bias, centre, variance = (
        reshape(part, part.shape + (1,) * (x.ndim - 1 - part.ndim)) for part in (scale, bias, centre, variance)
    )
    factor = t.apply(Op.DIVIDE, scale, t.apply(Op.SQRT, t.apply(Op.ADD, variance, epsilon)))
    return t.apply(Op.ADD, t.apply(Op.MULTIPLY, t.apply(Op.SUBTRACT, x, centre), factor), bias)


def _root_mean_square_normalisation(
    t: Tensors, x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = _EPSILON, stash_type: int = 1
) -> Tensor:
    axes = range(t.axis(x, axis), x.ndim)
    count = math.prod(x.shape[axes[0] :])
    square = t.apply(Op.DIVIDE, reduce_axes(sum_of_squares, t, x, axes), count)
    normal = t.apply(Op.MULTIPLY, x, t.apply(Op.POWER, t.apply(Op.ADD, square, epsilon), -0.5))
    if epsilon >= 0:  # no value passes √count, though bounds on a wide box would by far
        most = math.isqrt(count) + 1
        normal = t.apply(Op.MIN, t.apply(Op.MAX, normal, -most), most)
    return t.apply(Op.MULTIPLY, normal, scale)


def _layer_normalisation(
    t: Tensors,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = _EPSILON,
    stash_type: int = 1,
) -> Tensor:
    centred = t.apply(Op.SUBTRACT, x, reduce_axes(mean, t, x, range(t.axis(x, axis), x.ndim)))
    normal = _root_mean_square_normalisation(t, centred, scale, axis=axis, epsilon=epsilon)
    return normal if bias is None else t.apply(Op.ADD, normal, bias)


def _instance_normalisation(t: Tensors, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = _EPSILON) -> Tensor:
    channels = (-1,) + (1,) * (x.ndim - 2)
    return _layer_normalisation(t, x, reshape(scale, channels), reshape(bias, channels), axis=2, epsilon=epsilon)


OPERATORS: Operators = {
    "MatMul": lambda t, a, b: typed(_product(t, a, b), is_integer(a)),
    "Gemm": _gemm,
    "BatchNormalization": _batch_normalisation,
    "LayerNormalization": _layer_normalisation,
    "InstanceNormalization": _instance_normalisation,
    "RMSNormalization": _root_mean_square_normalisation,
}
