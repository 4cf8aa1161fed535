"""Translate an ONNX model into a graph, for one sample at a time and with the weights exactly as stored."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from closedloop.errors import ScenarioError, shorten
from closedloop.graph import Builder, Graph
from verifier.read.networks import activations, arithmetic, constants_only, layers, layout, limits, reductions, windows
from verifier.read.networks.outline import needed_nodes, true_inputs
from verifier.read.networks.protos import FLOAT_TYPES, attribute_value, pb, to_array
from verifier.read.networks.tensors import Tensor, Tensors, Variable

OPERATORS = {
    name: reader
    for module in (activations, arithmetic, layers, layout, reductions, windows)
    for name, reader in module.OPERATORS.items()
}
_STANDARD = ("", "ai.onnx")


def translate(model: pb.ModelProto, tensor: str | None) -> Graph:
    """The graph from the model's inputs, joined in their order, to `tensor` or the first output.

    Other branches are not read. A first axis counts as the batch, unless the network then makes no sense.
    """
    inputs = true_inputs(model.graph)
    shapes = [[size.dim_value for size in value.type.tensor_type.shape.dim] for value in inputs]
    samples = [[1, *shape[1:]] if len(shape) > 1 else shape for shape in shapes]
    for value, shape in zip(inputs, samples, strict=True):
        if not value.type.tensor_type.HasField("shape") or min(shape, default=1) < 1:
            raise ScenarioError(f"its input `{value.name}` needs a fixed size, but for the batch. Export it again.")
    wanted = model.graph.output[0].name if tensor is None else tensor
    nodes = needed_nodes(model.graph, wanted)
    has_batch = any(len(shape) > 1 and shape[0] > 1 for shape in shapes)
    with np.errstate(all="ignore"):
        try:
            return _Translation(model, inputs, samples, has_batch).graph(nodes, wanted)
        except ScenarioError:
            with suppress(ScenarioError):
                if has_batch and min(size for shape in shapes for size in shape) > 0:
                    return _Translation(model, inputs, shapes, False).graph(nodes, wanted)
            raise


class _Translation:
    def __init__(
        self, model: pb.ModelProto, inputs: Sequence[pb.ValueInfoProto], shapes: list[list[int]], has_batch: bool
    ) -> None:
        sizes = [math.prod(shape) for shape in shapes]
        limits.WIDTH.check(sum(sizes))
        opset = next((entry.version for entry in model.opset_import if entry.domain in _STANDARD), 0)
        if not inputs or opset < 6:
            raise ScenarioError("it needs an input, and ONNX's opset 6 or later. Export it again.")
        self._tensors, self._numbers, self._operators = Tensors(sum(sizes), opset, has_batch), 0, 0
        self._stored = {weights.name: weights for weights in model.graph.initializer}
        parts = np.split(self._tensors.of_node(Builder.INPUT).places, np.cumsum(sizes)[:-1])
        with _reading("its input"):
            self._values: dict[str, Tensor] = {
                value.name: Variable(part.reshape(shape), value.type.tensor_type.elem_type not in FLOAT_TYPES)
                for value, part, shape in zip(inputs, parts, shapes, strict=True)
            }

    def graph(self, nodes: list[pb.NodeProto], wanted: str) -> Graph:
        self._run_all(nodes)
        with _reading(f"its tensor `{shorten(wanted)}`"):
            result = self._value(wanted)
            graph = self._tensors.builder.build([self._tensors.node(result)])
        if not graph.used_inputs:
            raise ScenarioError(f"its tensor `{wanted}` does not depend on the input. Choose another with `tensor`.")
        return graph

    def _run_all(self, nodes: Sequence[pb.NodeProto]) -> None:
        self._operators += len(nodes)
        limits.OPERATORS.check(self._operators)
        for node in nodes:
            with _reading(f"its {shorten(node.op_type)} node `{shorten(next(iter(node.output), ''))}`"):
                results = self._run(node)
                for name, result in zip(node.output, results if isinstance(results, list) else [results], strict=False):
                    self._keep(name, result)

    def _branch(self, node: pb.NodeProto, condition: np.ndarray) -> list[Tensor]:
        """torch writes an `If` where the number of axes depends on a size."""
        chosen = "then_branch" if condition.item() else "else_branch"
        (branch,) = (attribute.g for attribute in node.attribute if attribute.name == chosen)
        outer, self._values = self._values, dict(self._values)
        for weights in branch.initializer:
            self._keep(weights.name, to_array(weights))
        self._run_all(list(branch.node))
        results, self._values = [self._value(value.name) for value in branch.output], outer
        return results

    def _count(self, numbers: int) -> None:
        self._numbers += numbers
        limits.NUMBERS.check(self._numbers)

    def _keep(self, name: str, value: Tensor) -> None:
        self._count(value.size)
        if self._tensors.is_batched(value) and value.shape[:1] not in ((), (1,)):
            raise ValueError("it mixes the samples of a batch")
        self._values[name] = value

    def _value(self, name: str) -> Tensor:
        if name not in self._values and name in self._stored:
            self._keep(name, to_array(self._stored[name]))
        if name not in self._values:
            raise ValueError(f"`{shorten(name)}` is not computed before it, or is an output that is not supported")
        return self._values[name]

    def _run(self, node: pb.NodeProto) -> Tensor | list[Tensor]:
        kind = node.op_type if node.domain in _STANDARD else f"{node.domain}.{node.op_type}"
        inputs = [self._value(name) if name else None for name in node.input]
        self._count(sum(value.size for value in inputs if value is not None))
        constants = [value for value in inputs if isinstance(value, np.ndarray)]
        if kind == "If" and constants:
            return self._branch(node, *constants)
        reader = (len(constants) == len(inputs) and constants_only.reader(kind, constants)) or OPERATORS.get(kind)
        if reader is None:
            raise ScenarioError(f"it uses the operator {shorten(kind)}, which is not supported. {_remedy(node)}")
        options = {attribute.name: attribute_value(attribute) for attribute in node.attribute}
        if kind in ("Split", "BatchNormalization"):
            options["num_outputs"] = len(node.output)
        return reader(self._tensors, *inputs, **options)


def _remedy(node: pb.NodeProto) -> str:
    if node.op_type.startswith("Random") or node.op_type in ("Multinomial", "Bernoulli"):
        return "Export the policy's deterministic action, and state any randomness as the scenario's `noise`."
    if node.op_type in ("RNN", "GRU", "LSTM"):
        return "Export one step of the cell with its memory as an input and an output, and list that in `state`."
    if node.op_type == "If":
        return "Write the choice with `torch.where`, or with `where` in the scenario."
    if node.op_type in ("Floor", "Mod"):
        return "To wrap an angle, leave that out of the export and make the state `periodic`."
    if str(node.domain).startswith("pkg."):  # where torch keeps a model's own functions
        return "Export it with a later torch, or pass it through `onnx.inliner.inline_local_functions`."
    reads = f" (it reads `{shorten(node.input[0], 200)}`)" if node.input else ""
    return f"Choose a tensor before it with `tensor`{reads}, or use only the operators in docs/networks.md."


@contextmanager
def _reading(part: str) -> Iterator[None]:
    """numpy checks the shapes, and Python the counts of inputs and the names of attributes."""
    try:
        yield
    except ScenarioError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError) as error:
        raise ScenarioError(f"{part} cannot be read: {shorten(error, 200)}.") from None
