"""Write a network as one ONNX file."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from verifier.read.networks import limits
from verifier.read.networks.protos import from_array, pb

_FIELDS = {int: ("i", "INT"), float: ("f", "FLOAT"), str: ("s", "STRING"), list: ("ints", "INTS")}


class Writer:
    """Tensors go by their names. Each has the batch as its first axis."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype, self._graph, self._weights = np.dtype(dtype), pb.GraphProto(name="network"), 0
        self._type = from_array(np.zeros(0, self._dtype), "").data_type

    def input(self, shape: Sequence[int], name: str = "input") -> str:
        self._declare(self._graph.input.add(name=name), shape)
        return name

    def add(self, kind: str, *operands: str | ArrayLike, name: str = "", **attributes: float | str | list[int]) -> str:
        """One operator on tensors and stored arrays. Returns the name of its result."""
        limits.OPERATORS.check(len(self._graph.node) + 1)
        name = name or f"{kind.lower()}{len(self._graph.node)}"
        node = self._graph.node.add(op_type=kind, output=[name])
        for index, operand in enumerate(operands):
            if not isinstance(operand, str):
                array = np.asarray(operand)
                self._weights += array.size
                limits.WEIGHTS.check(self._weights)
                operand = f"{name}.{index}"
                stored = array.astype(np.int64 if array.dtype.kind == "i" else self._dtype)
                self._graph.initializer.append(from_array(stored, operand))
            node.input.append(operand)
        for key, value in attributes.items():
            field, kind_of = _FIELDS[type(value)]
            node.attribute.add(name=key, type=kind_of, **{field: value.encode() if isinstance(value, str) else value})
        return name

    def finish(self, outputs: dict[str, str], opset: int = 17) -> bytes:
        """`outputs` maps the name of each output to its tensor."""
        for name, tensor in outputs.items():
            self._declare(self._graph.output.add(name=self.add("Flatten", tensor, name=name)), [None])
        model = pb.ModelProto(ir_version=8 if opset < 19 else 9, graph=self._graph)
        model.opset_import.add(domain="", version=opset)
        return model.SerializeToString()

    def _declare(self, value: pb.ValueInfoProto, shape: Sequence[int | None]) -> None:
        value.type.tensor_type.elem_type = self._type
        value.type.tensor_type.shape.dim.add(dim_param="batch")
        for size in shape:
            value.type.tensor_type.shape.dim.add(dim_value=size)
