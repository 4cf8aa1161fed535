"""Tensors over a graph of vectors.

A tensor that depends on the input is an array of *places*, each of which names an element of a node. Moving elements
about is then numpy's indexing, and costs no nodes until something computes with them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from closedloop.arrays import Floats, Ints
from closedloop.errors import ScenarioError
from closedloop.graph import Builder
from closedloop.operations import ELEMENTWISE, Op
from verifier.read.networks import limits

_STRIDE = 1 << 32  # a place is node·_STRIDE + index


@dataclass(frozen=True, eq=False)
class Variable:
    places: Ints
    is_integer: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.places.shape

    @property
    def ndim(self) -> int:
        return self.places.ndim

    @property
    def size(self) -> int:
        return self.places.size


type Tensor = Variable | np.ndarray


def move(x: Tensor, rearrange: Callable[[np.ndarray], np.ndarray]) -> Tensor:
    if isinstance(x, Variable):
        return replace(x, places=np.asarray(rearrange(x.places)))
    return np.asarray(rearrange(x))


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    return move(x, lambda array: array.reshape(shape))


def is_integer(x: Tensor) -> bool:
    return x.is_integer if isinstance(x, Variable) else x.dtype.kind != "f"


def typed(x: Tensor, integer: bool) -> Tensor:
    if isinstance(x, Variable):
        return replace(x, is_integer=integer)
    if integer and not is_integer(x) and not np.all(np.abs(x) < 2**53):
        raise ValueError("its integers are too large to compute with")
    return x.astype(np.int64 if integer else np.float64)


def integers(x: Tensor | Sequence[int] | int) -> list[int]:
    if isinstance(x, Variable) or (np.size(x) and np.asarray(x).dtype.kind != "i"):
        raise ValueError("sizes, axes and positions must be constant integers")
    limits.WIDTH.check(np.size(x))
    return np.ravel(x).tolist()


def finite(x: Tensor | float) -> Floats:
    if isinstance(x, Variable):
        raise ValueError("its weights must be stored numbers")
    if not np.isfinite(x).all():
        raise ScenarioError("its weights hold NaN or an infinity. Export a network whose training converged.")
    return np.asarray(x, np.float64)


def check_size(shape: Sequence[int], *sources: Tensor) -> None:
    """Before a tensor of this shape is made from `sources`."""
    limit = limits.WIDTH if any(isinstance(source, Variable) for source in sources) else limits.WEIGHTS
    limit.check(math.prod(max(int(size), 1) for size in shape))


class Tensors:
    """Computes with tensors by adding nodes to a graph. It rounds nothing."""

    def __init__(self, inputs: int, opset: int, has_batch: bool) -> None:
        self.builder, self.opset = Builder(inputs), opset
        self.has_batch = has_batch
        """Whether the file fixes a larger batch than the one sample that is computed."""
        self.ranked_as: dict[bytes, Ints] = {}
        """By a tensor's places, a simpler one whose elements come in the same order."""
        self._varies, self._values, self._weights = [True], 0, 0

    def is_batched(self, x: Tensor) -> bool:
        """Whether the file means x to hold a larger batch."""
        nodes = np.unique(x.places // _STRIDE) if self.has_batch and isinstance(x, Variable) else ()
        return any(self._varies[node] for node in nodes)

    def axis(self, x: Tensor, axis: int) -> int:
        """An axis of x along which an operator mixes elements, counted from 0."""
        if not -x.ndim <= axis < x.ndim:
            raise ValueError(f"a tensor of shape {x.shape} has no axis {axis}")
        if axis % x.ndim == 0 and self.is_batched(x):
            raise ValueError("it mixes the samples of a batch")
        return axis % x.ndim

    def of_node(self, node: int, shape: Sequence[int] = (-1,)) -> Variable:
        for new in self.builder.nodes[len(self._varies) :]:
            self._varies.append(any(self._varies[argument] for argument in new.arguments))
            self._values, self._weights = self._values + new.size, self._weights + new.weights.size
        limits.NODES.check(len(self._varies))
        limits.VALUES.check(self._values)
        return Variable((node * _STRIDE + np.arange(self.builder.nodes[node].size)).reshape(shape))

    def places(self, x: Tensor) -> Ints:
        if isinstance(x, Variable):
            return x.places
        limits.WIDTH.check(x.size)
        return self.of_node(self.builder.constant(finite(x).ravel()), x.shape).places

    def node(self, x: Tensor) -> int:
        """A node with the elements of x in row-major order."""
        if not x.size:
            raise ValueError("a tensor is empty")
        limits.WIDTH.check(x.size)
        places, parts = self.places(x).ravel(), []
        ends = [*(np.flatnonzero(np.diff(places) != 1) + 1).tolist(), len(places)]
        for start, end in zip([0, *ends], ends, strict=False):
            index, first = divmod(int(places[start]), _STRIDE)
            node, run = self.builder.nodes[index], slice(first, first + end - start)
            if end - start == node.size:
                parts.append(index)
            elif node.op == Op.CONSTANT:
                parts.append(self.builder.constant(node.offset[run]))
            elif node.op == Op.DENSE and len(ends) == 1 and x.size > 1:  # one head of a layer
                parts.append(self._dense(node.arguments[0], node.weights[run], node.offset[run]))
            else:
                parts += [self.builder.pick(index, element) for element in range(run.start, run.stop)]
        return parts[0] if len(parts) == 1 else self.builder.stack(parts)

    def scalars(self, x: Variable) -> list[int]:
        """A node for each element."""
        limits.NODES.check(len(self.builder.nodes) + x.size)
        return [self.node(Variable(place)) for place in x.places.reshape(-1, 1)]

    def join(self, combine: Callable[..., np.ndarray], parts: Sequence[Tensor]) -> Tensor:
        """`move` for several tensors."""
        if not any(isinstance(part, Variable) for part in parts):
            return np.asarray(combine(*parts))
        return Variable(np.asarray(combine(*map(self.places, parts))), all(map(is_integer, parts)))

    def apply(self, op: Op, *operands: Tensor | float) -> Tensor:
        """An elementwise operation, with numpy's broadcasting."""
        tensors = [operand if isinstance(operand, Variable) else finite(operand) for operand in operands]
        shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
        check_size(shape, *tensors)
        spread = [move(tensor, lambda array: np.broadcast_to(array, shape)) for tensor in tensors]
        variables = [tensor for tensor in spread if isinstance(tensor, Variable)]
        if not variables and (folded := _exactly(op, *map(finite, spread))) is not None:
            return folded
        # Elements are taken in the order in which they lie, so that a transposed tensor is not picked apart.
        order = np.argsort(variables[0].places if variables else np.zeros(shape), axis=None, kind="stable")
        node = self._apply(op, [self.node(move(tensor, lambda array: array.ravel()[order])) for tensor in spread])
        return Variable(self.of_node(node).places[np.argsort(order)].reshape(shape))

    def _apply(self, op: Op, arguments: list[int]) -> int:
        for index, other in (arguments, arguments[::-1]) if op in (Op.ADD, Op.MULTIPLY, Op.MAX) else ():
            node, constant = self.builder.nodes[index], self.builder.nodes[other]
            if constant.op == Op.CONSTANT and np.all(constant.offset == (op == Op.MULTIPLY)):
                return self.builder.apply(Op.RELU, index) if op == Op.MAX else index
            if op == Op.ADD and node.op == Op.DENSE and not node.offset.any() and constant.op == Op.CONSTANT:
                self._weights -= node.weights.size  # it takes that layer's place
                return self._dense(node.arguments[0], node.weights, constant.offset)
        return self.builder.apply(op, *arguments)

    def dense(self, x: Tensor, weights: Floats, bias: Floats | float = 0.0) -> Variable:
        """weights @ x + bias, for x in row-major order."""
        if weights.ndim != 2 or weights.shape[1] != x.size or not weights.size:
            raise ValueError(f"the shapes {x.shape} and {weights.T.shape} do not make a dense layer")
        limits.WIDTH.check(len(weights))
        places = self.places(x).ravel()
        order = np.argsort(places, kind="stable")
        offset = np.broadcast_to(finite(bias), len(weights))
        return self.of_node(self._dense(self.node(Variable(places[order])), finite(weights)[:, order], offset))

    def _dense(self, vector: int, weights: Floats, offset: Floats) -> int:
        limits.WEIGHTS.check(self._weights + weights.size)
        return self.builder.dense(vector, weights, offset)

    def fold(self, combine: Callable[[Tensor, Tensor], Tensor], x: Tensor) -> Tensor:
        """Reduce the last axis by an associative and commutative operation, a half at a time."""
        while (count := x.shape[-1]) > 1:
            first, second, odd = (
                move(x, lambda array, part=part: array[..., part])  # type: ignore[misc]
                for part in (slice(count // 2), slice(count // 2, count // 2 * 2), slice(count // 2 * 2, None))
            )
            x = combine(first, second)
            if odd.size:
                x = self.join(lambda *parts: np.concatenate(parts, axis=-1), [x, odd])
        return move(x, lambda array: array[..., 0])

    def total(self, x: Tensor) -> Tensor:
        """The sum along the last axis."""
        if isinstance(x, Variable) and x.size == x.shape[-1] > 1:
            return reshape(self.dense(x, np.ones((1, x.size))), x.shape[:-1])
        return self.fold(lambda a, b: self.apply(Op.ADD, a, b), x)


def _exactly(op: Op, *operands: Floats) -> Floats | None:
    """The result for constants, if float64 holds it exactly."""
    result, (a, *_), b = np.asarray(ELEMENTWISE[op](*operands)), operands, operands[-1]
    if op in (Op.ADD, Op.SUBTRACT):
        b = b if op == Op.ADD else -b
        is_exact = np.all((result - a == b) & (result - b == a))  # the one that takes the larger away is itself exact
    elif op == Op.MULTIPLY:
        is_exact = _is_short(a) and _is_short(b)
    elif op == Op.DIVIDE:
        is_exact = _is_short(result) and _is_short(b) and np.all(result * b == a)
    else:
        return result if op in (Op.NEGATE, Op.ABS, Op.RELU, Op.MIN, Op.MAX, Op.LESS, Op.AT_MOST, Op.WHERE) else None
    return result if is_exact else None


def _is_short(values: Floats) -> np.bool_:
    """A product of two float32 numbers is exact in float64."""
    return np.all(values.astype(np.float32) == values)
