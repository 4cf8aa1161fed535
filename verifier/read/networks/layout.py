"""ONNX's operators that only move elements about."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from closedloop.expression import Scope
from verifier.read.networks.arithmetic import Operators
from verifier.read.networks.tensors import Tensor, Tensors, Variable, check_size, integers, is_integer, move, reshape

_TO_THE_END = 2**31 - 1

type Sizes = Tensor | Sequence[int]
"""Early opsets give as an attribute what later ones give as an input."""


def _reshape(t: Tensors, x: Tensor, shape: Sizes, *, allowzero: int = 0) -> Tensor:
    sizes = [size if size or allowzero else x.shape[axis] for axis, size in enumerate(integers(shape))]
    if t.is_batched(x) and sizes and sizes[0] > 1:
        sizes[0] = 1
    return reshape(x, sizes)


def _flatten(t: Tensors, x: Tensor, *, axis: int = 1) -> Tensor:
    return reshape(x, (math.prod(x.shape[:axis]), -1))


def _squeeze(t: Tensors, x: Tensor, axes: Sizes | None = None) -> Tensor:
    return move(x, partial(np.squeeze, axis=None if axes is None else tuple(integers(axes))))


def _unsqueeze(t: Tensors, x: Tensor, axes: Sizes) -> Tensor:
    return move(x, partial(np.expand_dims, axis=tuple(integers(axes))))


def _expand(t: Tensors, x: Tensor, shape: Sizes) -> Tensor:
    check_size(sizes := np.broadcast_shapes(x.shape, tuple(integers(shape))), x)
    return move(x, partial(np.broadcast_to, shape=sizes))


def _tile(t: Tensors, x: Tensor, repeats: Sizes) -> Tensor:
    check_size([*x.shape, *integers(repeats)], x)
    return move(x, partial(np.tile, reps=integers(repeats)))


def _concatenate(t: Tensors, *parts: Tensor, axis: int) -> Tensor:
    check_size([sum(part.size for part in parts)], *parts)
    (axis,) = {t.axis(part, axis) for part in parts}
    filled = [part for part in parts if part.size] or parts
    return t.join(lambda *arrays: np.concatenate(arrays, axis), filled)


def _split(t: Tensors, x: Tensor, split: Sizes | None = None, *, axis: int = 0, num_outputs: int) -> list[Tensor]:
    length = x.shape[t.axis(x, axis)]
    sizes = [-(-length // num_outputs)] * num_outputs if split is None else integers(split)
    ends = np.cumsum([0, *sizes]).tolist()
    if min(sizes) < 0 or len(sizes) != num_outputs or (split is not None and ends[-1] != length):
        raise ValueError(f"the sizes {sizes} do not split {length} elements")
    return [_slice(t, x, [start], [start + size], [axis]) for start, size in zip(ends, sizes, strict=False)]


def _slice(
    t: Tensors, x: Tensor, starts: Sizes, ends: Sizes, axes: Sizes | None = None, steps: Sizes | None = None
) -> Tensor:
    index, count = [slice(None)] * x.ndim, len(integers(starts))
    ranges = integers(starts), integers(ends), [1] * count if steps is None else integers(steps)
    for axis, start, end, step in zip(range(count) if axes is None else integers(axes), *ranges, strict=True):
        index[axis] = slice(max(start, -x.shape[axis]), end, step)  # going backwards, numpy would not clamp the start
        if (start, step) != (0, 1) or end < _TO_THE_END:
            t.axis(x, axis)
    return move(x, lambda array: array[tuple(index)])


def _pad(
    t: Tensors,
    x: Tensor,
    pads: Sizes,
    value: Tensor | float | None = None,
    axes: Sizes | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    widths = np.zeros((x.ndim, 2), np.int64)
    widths[slice(None) if axes is None else integers(axes)] = np.reshape(integers(pads), (2, -1)).T
    check_size([size + sum(ends) for size, ends in zip(x.shape, widths.tolist(), strict=True)], x)
    if mode in ("reflect", "edge", "wrap"):
        return move(x, partial(np.pad, pad_width=widths, mode=mode))
    if mode != "constant":
        raise ValueError(f"the mode `{mode}` is not supported")
    filler = reshape(value if isinstance(value, Variable) else np.asarray(0 if value is None else value), ())
    return t.join(lambda array, fill: np.pad(array, widths, constant_values=fill), [x, filler])


def _gather(t: Tensors, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = t.axis(x, axis)
    check_size([*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]], x, indices)
    spread = reshape(indices, indices.shape + (1,) * (x.ndim - axis - 1))
    return _look_up(t, x, indices, axis, np.take, spread)


def _gather_elements(t: Tensors, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = t.axis(x, axis)
    corner = tuple(slice(None if other == axis else size) for other, size in enumerate(indices.shape))
    return _look_up(t, move(x, lambda array: array[corner]), indices, axis, np.take_along_axis, indices)


def _look_up(
    t: Tensors, x: Tensor, indices: Tensor, axis: int, take: Callable[..., np.ndarray], spread: Tensor
) -> Tensor:
    """`spread` is the indices in a shape that broadcasts to the result's. A computed index works as in `select`."""
    if not isinstance(spread, Variable):
        return move(x, lambda array: take(array, indices, axis))
    check_size([x.size, indices.size], spread)
    options = [take(t.places(x), np.full(indices.shape, option), axis) for option in range(x.shape[axis])]
    scope, columns = Scope(t.builder, {}), np.stack(np.broadcast_arrays(spread.places, *options), axis=-1)
    chosen = [
        t.of_node(scope.node(scope.select(*t.scalars(Variable(row))))).places
        for row in columns.reshape(-1, len(options) + 1)
    ]
    return Variable(np.reshape(chosen, columns.shape[:-1]), is_integer(x))


def _gather_nd(t: Tensors, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    if batch_dims or indices.shape[-1] != 1:
        raise ValueError("only one index is supported")
    return _gather(t, x, reshape(indices, indices.shape[:-1]))


def _scatter_nd(t: Tensors, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    t.axis(x, 0)
    return _assign(t, x, tuple(np.moveaxis(np.reshape(integers(indices), indices.shape), -1, 0)), updates, reduction)


def _scatter(
    t: Tensors, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    index = list(np.indices(indices.shape, sparse=True))
    index[t.axis(x, axis)] = np.reshape(integers(indices), indices.shape)
    return _assign(t, x, tuple(index), updates, reduction)


def _assign(t: Tensors, x: Tensor, index: tuple[np.ndarray, ...], updates: Tensor, reduction: str) -> Tensor:
    """torch writes `x[index] = updates` as a scatter."""

    def assign(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        changed = old.copy()
        changed[index] = new
        return changed

    if reduction != "none":
        raise ValueError("a scatter with a reduction is not supported")
    check_size([*np.broadcast_shapes(*(part.shape for part in index)), *x.shape[len(index) :]], x)
    return t.join(assign, [x, updates])


def _dropout(
    t: Tensors,
    x: Tensor,
    ratio: Tensor | float | None = None,
    training_mode: Tensor | None = None,
    *,
    seed: int = 0,
    is_test: int = 1,
) -> Tensor:
    if training_mode is not None and (isinstance(training_mode, Variable) or training_mode.any()):
        raise ValueError("it is in training mode, and so random. Call `eval()` before the export")
    return x


OPERATORS: Operators = {
    "Identity": lambda t, x: x,
    "Dropout": _dropout,
    "Shape": lambda t, x, *, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "Size": lambda t, x: np.array(x.size),
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Transpose": lambda t, x, *, perm=None: move(x, partial(np.transpose, axes=perm)),
    "Expand": _expand,
    "Tile": _tile,
    "Concat": _concatenate,
    "Split": _split,
    "Slice": _slice,
    "Pad": _pad,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "ScatterND": _scatter_nd,
    "ScatterElements": _scatter,
}
