"""Translate an ONNX model into a graph, for one sample at a time and with the weights exactly as stored."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from closedloop.arrays import Floats
from closedloop.errors import ScenarioError, suggest
from closedloop.graph import Builder, Graph
from closedloop.operations import Op

_ACTIVATIONS = {"Relu": Op.RELU, "Tanh": Op.TANH, "Sigmoid": Op.SIGMOID}
_ARITHMETIC = {"Add": Op.ADD, "Sub": Op.SUBTRACT, "Mul": Op.MULTIPLY, "Div": Op.DIVIDE}
_FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.DOUBLE)


@dataclass(frozen=True)
class _Value:
    """A tensor that depends on the input: a node that holds its elements in row-major order."""

    node: int
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def reshape(self, shape: tuple[int, ...]) -> "_Value":
        return _Value(self.node, np.empty(self.shape, bool).reshape(shape).shape)


_Tensor = _Value | Floats


def translate(model: onnx.ModelProto, tensor: str | None) -> Graph:
    """The graph from the model's input to `tensor`, or to its first output. Other branches are not read."""
    graph = model.graph
    if not graph.output:
        raise ScenarioError("it holds no ONNX graph. Export the network again.")
    weights = {stored.name: stored for stored in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    if len(inputs) != 1:
        raise ScenarioError(f"it has {len(inputs)} input tensors. Export the network with one input vector.")
    wanted = graph.output[0].name if tensor is None else tensor
    computed = [name for node in reversed(graph.node) for name in node.output]
    if wanted not in computed:
        raise ScenarioError(f"it computes no tensor `{wanted}`. {suggest(wanted, computed)}")

    needed, nodes = {wanted}, []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(node.input)
            nodes.append(node)

    shape = _sample_shape(inputs[0])
    translator = _Translator(Builder(math.prod(shape)))
    tensors: dict[str, _Tensor | None] = {"": None, inputs[0].name: _Value(Builder.INPUT, shape)}
    tensors.update((name, _numbers(stored)) for name, stored in weights.items() if name in needed)
    for node in reversed(nodes):
        try:
            tensors[node.output[0]] = translator.run(node, [tensors[name] for name in node.input])
        except (ValueError, TypeError, KeyError, IndexError, AttributeError) as error:
            if isinstance(error, ScenarioError):
                raise
            raise ScenarioError(f"its {node.op_type} node `{node.output[0]}` cannot be read: {error}.") from None
    result = tensors.get(wanted)
    if not isinstance(result, _Value):
        raise ScenarioError(f"its tensor `{wanted}` does not depend on the input. Choose another with `tensor`.")
    return translator.builder.build([result.node])


def _sample_shape(value: onnx.ValueInfoProto) -> tuple[int, ...]:
    shape = [dimension.dim_value for dimension in value.type.tensor_type.shape.dim]
    if len(shape) > 1:
        shape[0] = 1  # the batch
    if not shape or min(shape) < 1 or math.prod(shape) > 100_000:
        raise ScenarioError(f"its input `{value.name}` needs a fixed size of at most 100,000. Export it again.")
    return tuple(shape)


def _numbers(stored: TensorProto) -> Floats:
    try:
        return numpy_helper.to_array(stored).astype(np.float64)
    except (ValueError, TypeError, KeyError) as error:
        raise ScenarioError(f"its tensor `{stored.name}` is damaged: {error}. Export it again.") from None


def _finite(values: _Tensor | None) -> Floats:
    if not isinstance(values, np.ndarray):
        raise ValueError("its weights must be constants")
    if not np.isfinite(values).all():
        raise ScenarioError("its weights hold NaN or an infinity. Export a network whose training converged.")
    return values


class _Translator:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self._readers: dict[str, Callable[..., _Tensor]] = {
            "Cast": self._cast,
            "Constant": lambda options: _numbers(options["value"]),
            "Conv": self._convolution,
            "Flatten": lambda options, x: x.reshape((math.prod(x.shape[: options.get("axis", 1)]), -1)),
            "Gemm": self._gemm,
            "Identity": lambda options, x: x,
            "MatMul": lambda options, x, weights: self._product(x, weights),
            "Reshape": self._reshape,
            "Transpose": lambda options, weights: _finite(weights).transpose(options.get("perm")),
        }

    def run(self, node: onnx.NodeProto, inputs: list[Any]) -> _Tensor:
        options = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        kind = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
        if kind in _ACTIVATIONS:
            (x,) = inputs
            return _Value(self.builder.apply(_ACTIVATIONS[kind], self._node(x, x.shape)), x.shape)
        if kind in _ARITHMETIC:
            if "axis" in options:
                raise ValueError("broadcasting along `axis` is not supported")
            return self._arithmetic(_ARITHMETIC[kind], *inputs)
        if kind not in self._readers:
            supported = ", ".join(sorted([*self._readers, *_ACTIVATIONS, *_ARITHMETIC]))
            raise ScenarioError(
                f"it uses the operator {kind}, which is not supported. Choose a tensor before it with "
                f"`tensor` (it reads `{next(iter(node.input), '')}`), or export with these only: {supported}."
            )
        return self._readers[kind](options, *inputs)

    def _node(self, tensor: _Tensor, shape: tuple[int, ...]) -> int:
        if not isinstance(tensor, _Value):
            return self.builder.constant(np.broadcast_to(_finite(tensor), shape).ravel())
        if tensor.size != math.prod(shape):
            raise ValueError(f"a value of shape {tensor.shape} is broadcast to {shape}")
        return tensor.node

    def _arithmetic(self, op: Op, a: _Tensor, b: _Tensor) -> _Value:
        shape = np.broadcast_shapes(a.shape, b.shape)
        first, second = self._node(a, shape), self._node(b, shape)
        for value, other in ((first, second), (second, first)) if op == Op.ADD else ():
            layer, bias = self.builder.nodes[value], self.builder.nodes[other]
            if layer.op == Op.DENSE and not layer.offset.any() and bias.op == Op.CONSTANT:
                return _Value(self.builder.dense(layer.arguments[0], layer.weights, bias.offset), shape)
        return _Value(self.builder.apply(op, first, second), shape)

    def _product(self, x: _Tensor, weights: _Tensor) -> _Value:
        matrix = _finite(weights)
        if matrix.ndim != 2 or not matrix.size or not x.size == x.shape[-1] == len(matrix):
            raise ValueError(f"the shapes {x.shape} and {matrix.shape} do not make a dense layer")
        node = self.builder.dense(self._node(x, x.shape), matrix.T, np.zeros(matrix.shape[1]))
        return _Value(node, (*x.shape[:-1], matrix.shape[1]))

    def _scale(self, x: _Tensor, factor: float) -> _Tensor:
        return x if factor == 1 else self._arithmetic(Op.MULTIPLY, x, np.array(factor))

    def _gemm(self, options: dict[str, Any], x: _Tensor, weights: _Tensor, bias: _Tensor | None = None) -> _Tensor:
        if options.get("transA"):
            raise ValueError("`transA` is not supported")
        matrix = _finite(weights).T if options.get("transB") else weights
        product = self._scale(self._product(x, matrix), options.get("alpha", 1))
        if bias is None:
            return product
        return self._arithmetic(Op.ADD, product, self._scale(bias, options.get("beta", 1)))

    def _convolution(
        self, options: dict[str, Any], x: _Tensor, weights: _Tensor, bias: _Tensor | None = None
    ) -> _Tensor:
        """MATLAB writes a dense layer as a convolution whose kernel covers the whole input."""
        filters = _finite(weights)
        padded = any(options.get("pads", ())) or options.get("auto_pad", b"").startswith(b"SAME")
        if filters.shape[1:] != x.shape[1:] or padded or max(options.get("dilations", [1])) > 1:
            raise ValueError("only a convolution that is a dense layer is supported")
        layer = self._gemm({"transB": 1}, x.reshape((1, -1)), filters.reshape(len(filters), -1), bias)
        return layer.reshape((1, len(filters)) + (1,) * (filters.ndim - 2))

    def _reshape(self, options: dict[str, Any], x: _Tensor, shape: _Tensor) -> _Tensor:
        sizes = [int(size) or x.shape[axis] for axis, size in enumerate(_finite(shape))]
        if isinstance(x, _Value) and len(sizes) > 1 and math.prod(sizes) > x.size:
            sizes[0] = 1  # the batch that the export fixed
        return x.reshape(tuple(sizes))

    def _cast(self, options: dict[str, Any], x: _Tensor) -> _Tensor:
        if options["to"] not in _FLOAT_TYPES:
            raise ValueError("only a cast to float32 or float64 is supported")
        return x
