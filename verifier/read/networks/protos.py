"""ONNX's messages, and the arrays in them."""

from __future__ import annotations

import math
import os
import re
import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
from google.protobuf.message import DecodeError

from closedloop.errors import ScenarioError, shorten
from verifier.read.files import read_file
from verifier.read.networks.limits import MAX_BYTES, OPERATORS, WEIGHTS


def _messages() -> ModuleType:
    """`import onnx` would add 0.7 s to every command, and its generated module stands alone and takes 0.04 s.

    protobuf gives that module the same classes as onnx's own copy, so the two can be mixed.
    """
    package = None if "onnx" in sys.modules else find_spec("onnx")
    spec = package and PathFinder.find_spec("onnx_ml_pb2", package.submodule_search_locations)
    if not spec or not spec.loader:
        return import_module("onnx")
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


if TYPE_CHECKING:
    import onnx as pb
else:
    pb = _messages()

__all__ = ["TYPES", "attribute_value", "embed_weights", "from_array", "parse_model", "pb", "to_array"]

TYPES: dict[int, np.dtype[Any]] = {
    pb.TensorProto.FLOAT: np.dtype("<f4"),
    pb.TensorProto.DOUBLE: np.dtype("<f8"),
    pb.TensorProto.INT32: np.dtype("<i4"),
    pb.TensorProto.INT64: np.dtype("<i8"),
    pb.TensorProto.BOOL: np.dtype("?"),
}
FLOAT_TYPES = (pb.TensorProto.FLOAT, pb.TensorProto.DOUBLE, pb.TensorProto.FLOAT16, pb.TensorProto.BFLOAT16)
_FIELDS: dict[int, str] = {pb.TensorProto.FLOAT: "float_data", pb.TensorProto.INT64: "int64_data"}


def parse_model(content: bytes) -> pb.ModelProto:
    try:
        model = pb.ModelProto.FromString(content)
    except DecodeError:
        raise ScenarioError("it is not an ONNX file. Export it as .onnx, .nnet, .h5, .keras or .mat.") from None
    except MemoryError:
        raise ScenarioError("it holds more than fits in memory, and so is likely damaged. Export it again.") from None
    if not model.graph.output:
        raise ScenarioError("it holds no ONNX graph. Export the network again.")
    OPERATORS.check(max(len(model.graph.node), len(model.graph.input), len(model.graph.initializer) / 4))
    return model


def embed_weights(model: pb.ModelProto, path: Path) -> dict[str, bytes]:
    """Bring in the weights that the model at `path` keeps in other files. Returns those files by their names."""
    files: dict[str, bytes] = {}
    room = MAX_BYTES
    for stored in (*model.graph.initializer, *(field.t for node in model.graph.node for field in node.attribute)):
        if stored.data_location != pb.TensorProto.EXTERNAL:
            continue
        entries = {entry.key: entry.value for entry in stored.external_data}
        if (name := str(entries.get("location", ""))) not in files:
            files[name] = _read_beside(path, name)
        start, length = entries.get("offset", "0"), entries.get("length", str(MAX_BYTES))
        if not all(isinstance(text, str) and re.fullmatch("[0-9]{1,18}", text) for text in (start, length)):
            raise ScenarioError(
                f"the place of `{shorten(stored.name)}` in its weights' file is damaged. Export it again."
            )
        stored.raw_data = content = files[name][int(start) : int(start) + int(length)]
        stored.ClearField("external_data")
        stored.ClearField("data_location")
        room -= len(content)
        if room < 0 or sum(map(len, files.values())) > MAX_BYTES:
            raise ScenarioError(f"its weights are larger than the limit of {MAX_BYTES >> 20} MB. Use a smaller one.")
    return files


def _read_beside(model: Path, name: str) -> bytes:
    """Results store what is read, so a model may not name a file elsewhere. Both may be links into one cache."""
    file = model.parent / name
    is_file = os.path.isfile(file)  # noqa: PTH113 (pathlib's raises for a name that is too long)
    if not is_file or not any(map(file.resolve().is_relative_to, (model.parent.resolve(), model.resolve().parent))):
        raise ScenarioError(f"it keeps weights in the file `{shorten(name)}`, which must lie beside it. Copy it there.")
    return read_file(file, MAX_BYTES)


def to_array(stored: pb.TensorProto) -> np.ndarray:
    """In float64, int64 or bool."""
    WEIGHTS.check(math.prod(max(size, 1) for size in stored.dims))
    kind, shape = stored.data_type, tuple(stored.dims)
    if stored.data_location == pb.TensorProto.EXTERNAL or min(shape, default=0) < 0:
        raise ValueError(f"the tensor `{stored.name}` is damaged")
    if kind in TYPES and stored.HasField("raw_data"):
        array = np.frombuffer(stored.raw_data, TYPES[kind]).reshape(shape)
    elif kind in _FIELDS:
        array = np.array(getattr(stored, _FIELDS[kind]), TYPES[kind]).reshape(shape)
    else:
        from onnx import numpy_helper

        array = numpy_helper.to_array(stored)
    if kind not in FLOAT_TYPES and array.dtype.kind not in "iub":
        raise ValueError(f"the tensor `{stored.name}` holds {array.dtype}, and not real numbers")
    return array.astype(np.float64 if kind in FLOAT_TYPES else bool if array.dtype.kind == "b" else np.int64)


def from_array(array: np.ndarray, name: str) -> pb.TensorProto:
    kind = {dtype: kind for kind, dtype in TYPES.items()}[array.dtype]
    return pb.TensorProto(name=name, dims=array.shape, data_type=kind, raw_data=array.tobytes())


def attribute_value(attribute: pb.AttributeProto) -> Any:
    match attribute.type:
        case attribute.FLOAT:
            return attribute.f
        case attribute.INT:
            return attribute.i
        case attribute.STRING:
            return attribute.s.decode()
        case attribute.TENSOR:
            return to_array(attribute.t)
        case attribute.FLOATS:
            return list(attribute.floats)
        case attribute.INTS:
            return list(attribute.ints)
    raise ValueError(f"the kind of its attribute `{attribute.name}` is not supported")
