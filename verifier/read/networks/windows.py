"""ONNX's convolutions and pooling. A convolution becomes the dense layer that it equals."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from closedloop.arrays import Ints
from closedloop.operations import Op
from verifier.read.networks import limits
from verifier.read.networks.arithmetic import Operators
from verifier.read.networks.reductions import folded, mean, reduce_axes
from verifier.read.networks.tensors import Tensor, Tensors, Variable, check_size, finite

_PADDING, _BEYOND = -1, -2  # a window that `ceil_mode` adds may reach beyond the padding


def _windows(
    sizes: Sequence[int],
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Ints:
    """(*positions, taps): the flat index into one channel that each tap reads, or a negative mark."""
    rank = len(sizes)
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
    if not rank or min(*strides, *dilations, *kernel_shape) < 1 or min(pads) < 0:
        raise ValueError("its kernel, strides, dilations or pads are out of range")
    if auto_pad not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER") or (auto_pad != "NOTSET" and any(pads)):
        raise ValueError(f"the padding `{auto_pad}` is not supported here")
    index = np.zeros((1, 1), np.int64)
    counts = []
    axes = zip(sizes, kernel_shape, strides, dilations, pads[:rank], pads[rank:], strict=True)
    for size, taps, stride, dilation, before, after in axes:
        reach = (taps - 1) * dilation + 1
        if auto_pad.startswith("SAME"):
            total = max((size - 1) // stride * stride + reach - size, 0)
            before = (total + (auto_pad == "SAME_LOWER")) // 2
            after = total - before
        limits.WIDTH.check(before + size + after)
        count = (before + size + after - reach + (stride - 1 if ceil_mode else 0)) // stride + 1
        count -= bool(ceil_mode) and (count - 1) * stride >= before + size
        if count < 1:
            raise ValueError("its kernel is larger than its input")
        limits.WEIGHTS.check(index.size * count * taps)
        along = (np.arange(count)[:, None] * stride + np.arange(taps) * dilation - before)[:, None, :]
        along = np.where(along >= size + after, _BEYOND, np.where((along < 0) | (along >= size), _PADDING, along))
        earlier = index[:, None, :, None]
        mark = np.minimum(earlier, along)
        index = np.where(mark < 0, mark, earlier * size + along).reshape(len(index) * count, -1)
        counts.append(count)
    return index.reshape(*counts, -1)


def _convolve(
    t: Tensors, x: Tensor, weights: Tensor, bias: Tensor | None = None, *, group: int = 1, **window: Any
) -> Tensor:
    filters = finite(weights)
    count, depth, *kernel = filters.shape
    if (
        x.ndim != filters.ndim
        or x.shape[1] != depth * group
        or count % group
        or window.pop("kernel_shape", kernel) != kernel
    ):
        raise ValueError(f"the shapes {x.shape} and {filters.shape} do not make a convolution")
    index = _windows(x.shape[2:], kernel_shape=kernel, **window)
    positions, area = math.prod(index.shape[:-1]), math.prod(x.shape[2:])
    limits.WEIGHTS.check(count * positions * x.size)
    # No two taps of a window read the same element, so each entry is one stored weight.
    matrix, taps = np.zeros((count, positions, group, depth, area)), index.reshape(positions, -1)
    position, tap = np.nonzero(taps >= 0)
    for part, channels in enumerate(np.split(np.arange(count), group)):
        entries = filters.reshape(count, depth, -1)[channels][..., tap].transpose(0, 2, 1)
        matrix[channels[:, None], position, part, :, taps[position, tap]] = entries
    offset = 0.0 if bias is None else np.repeat(finite(bias).reshape(count), positions)
    samples = [t.dense(Variable(sample), matrix.reshape(count * positions, -1), offset) for sample in t.places(x)]
    return Variable(np.reshape([sample.places for sample in samples], (-1, count, *index.shape[:-1])))


def _read(t: Tensors, x: Tensor, index: Ints) -> Ints:
    """The places under each window of each channel."""
    if np.any(index.max(axis=-1) < 0):
        raise ValueError("a window holds nothing but padding")
    places = t.places(x).reshape(*x.shape[:2], -1)
    check_size([*x.shape[:2], *index.shape], Variable(places))
    return places[..., np.where(index < 0, index.max(axis=-1, keepdims=True), index)]


def _max_pool(t: Tensors, x: Tensor, *, storage_order: int = 0, **window: Any) -> Tensor:
    """A tap on the padding reads one of the window's elements again."""
    return folded(Op.MAX, t, Variable(_read(t, x, _windows(x.shape[2:], **window))))


def _average_pool(t: Tensors, x: Tensor, *, count_include_pad: int = 0, **window: Any) -> Tensor:
    index = _windows(x.shape[2:], **window)
    places = np.where(index < 0, t.places(np.zeros(1)), _read(t, x, index))
    counts = np.sum(index >= (_PADDING if count_include_pad else 0), axis=-1)
    return t.apply(Op.DIVIDE, t.total(Variable(places)), counts)


OPERATORS: Operators = {
    "Conv": _convolve,
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "GlobalMaxPool": lambda t, x: reduce_axes(partial(folded, Op.MAX), t, x, range(2, x.ndim)),
    "GlobalAveragePool": lambda t, x: reduce_axes(mean, t, x, range(2, x.ndim)),
}
