"""A network's weights as one torch vector, and the way back into the ONNX file that they came from."""

from collections.abc import Iterator

import numpy as np
import onnx
import torch
from onnx import TensorProto, numpy_helper
from torch import Tensor

from closedloop.arrays import Floats, Ints
from closedloop.errors import ScenarioError
from closedloop.graph import Graph
from closedloop.operations import Op
from verifier.learn.interpreter import Bindings
from verifier.read.networks.translate import translate

_FIRST = 2  # the reader's own zeros and ones, in a missing bias or a sum, must not pass for positions


class Weights:
    """Only the numbers of dense layers change, so the file keeps its nodes, names, types and other outputs.

    The reader is given a copy of the file in which each number is its own position, and that shows where each one
    lands. `change` is what is trained: the move of each number, in units of its array's size.
    """

    def __init__(self, content: bytes, graph: Graph, tensor: str | None = None, least_size: float = 1e-3) -> None:
        self._content = content
        probe = onnx.load_model_from_string(content)
        numbers, first = [np.zeros(_FIRST)], _FIRST
        for stored in _stored(probe):
            array = numpy_helper.to_array(stored)
            numbers.append(array.astype(np.float64).ravel())
            _fill(stored, np.arange(first, first + array.size, dtype=np.float64).reshape(array.shape))
            first += array.size
        old, sizes = np.concatenate(numbers), np.zeros(first)
        self._places: dict[int, Tensor] = {}
        for array, marks in zip(_dense_arrays(graph), _dense_arrays(translate(probe, tensor)), strict=False):
            places: Ints = np.clip(marks, 0, first - 1).astype(np.int64)
            if places.all() and np.array_equal(old[places], array):
                self._places[id(array)] = torch.tensor(places)
                sizes[places] = max(np.sqrt(np.mean(array**2)), 0.3 if array.ndim == 1 else 0.0, least_size)
        if not self._places:
            raise ScenarioError("the controller's network has no dense layer, so there are no weights to train.")
        self._old, self._sizes = torch.tensor(old), torch.tensor(sizes)
        self.change = torch.zeros(first, dtype=torch.float64, requires_grad=True)

    def _values(self) -> Tensor:
        return self._old + self._sizes * self.change

    def bindings(self) -> Bindings:
        """For the network's graph, and for every graph that it was copied into."""
        values = self._values()
        return {key: values[places] for key, places in self._places.items()}

    def to_onnx(self) -> bytes:
        model, values, first = onnx.load_model_from_string(self._content), self._values().detach().numpy(), _FIRST
        for stored in _stored(model):
            array = numpy_helper.to_array(stored)
            _fill(stored, values[first : first + array.size].reshape(array.shape).astype(array.dtype))
            first += array.size
        return model.SerializeToString()


def _stored(model: onnx.ModelProto) -> Iterator[TensorProto]:
    constants = (field.t for node in model.graph.node if node.op_type == "Constant" for field in node.attribute)
    kinds = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)
    return (stored for stored in (*model.graph.initializer, *constants) if stored.data_type in kinds)


def _fill(stored: TensorProto, values: np.ndarray) -> None:
    stored.CopyFrom(numpy_helper.from_array(values, stored.name))


def _dense_arrays(graph: Graph) -> Iterator[Floats]:
    return (array for node in graph.nodes if node.op == Op.DENSE for array in (node.weights, node.offset))
