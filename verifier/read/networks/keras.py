"""Keras's `.h5` and `.keras` files. Their description is read as data, and no code in them is run."""

import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from closedloop.errors import ScenarioError, shorten
from verifier.read.networks import limits
from verifier.read.networks.keras_layers import Config, Layer, Signal
from verifier.read.networks.writer import Writer

type Path = tuple[tuple[str, str], ...]
"""A layer within nested models: at each level its name, and the one that an archive makes from its class."""
type WeightsOf = Callable[[Path], list[np.ndarray]]

_MODELS = ("Sequential", "Functional", "Model")


def h5_to_onnx(content: bytes) -> bytes:
    file = _open(content)
    if "model_config" not in file.attrs:
        raise ScenarioError("it holds weights alone, or no Keras model. Save the whole model with `model.save`.")
    group = file["model_weights"]
    arrays = _arrays(group)

    def weights_of(path: Path) -> list[np.ndarray]:
        names = np.char.decode(np.asarray(group[path[0][0]].attrs["weight_names"], bytes)).tolist()
        own = [name for name in names if len(path) == 1 or name.split("/")[-2] == path[-1][0]]
        return [arrays[f"{path[0][0]}/{name}"] for name in own]

    return _convert(json.loads(file.attrs["model_config"]), file.attrs["keras_version"], arrays, weights_of)


def archive_to_onnx(content: bytes) -> bytes:
    archive = zipfile.ZipFile(io.BytesIO(content))
    if sum(entry.file_size for entry in archive.infolist()) > limits.MAX_BYTES:
        raise ScenarioError(f"unpacked, it is larger than the limit of {limits.MAX_BYTES >> 20} MB. Use a smaller one.")
    arrays = _arrays(_open(archive.read("model.weights.h5"))["layers"])

    def weights_of(path: Path) -> list[np.ndarray]:
        folder = "/layers/".join(made for _, made in path) + "/vars/"
        return [arrays[f"{folder}{index}"] for index in range(sum(name.startswith(folder) for name in arrays))]

    version = json.loads(archive.read("metadata.json"))["keras_version"]
    return _convert(json.loads(archive.read("config.json")), version, arrays, weights_of)


def _open(content: bytes) -> Any:
    try:
        import h5py
    except ImportError:
        raise ScenarioError("a Keras file needs h5py. Install the extra `keras`, or run `pip install h5py`.") from None
    return h5py.File(io.BytesIO(content))


def _arrays(group: Any) -> dict[str, np.ndarray]:
    datasets = {}
    group.visititems(lambda name, item: datasets.update({name: item} if hasattr(item, "dtype") else {}))
    limits.WEIGHTS.check(sum(dataset.size for dataset in datasets.values()))
    if any(item.external or item.is_virtual or item.dtype.kind not in "fiu" for item in datasets.values()):
        raise ValueError("its weights must be numbers within the file")
    return {name: np.asarray(dataset) for name, dataset in datasets.items()}


def _convert(model: Config, version: str | bytes, arrays: dict[str, np.ndarray], weights_of: WeightsOf) -> bytes:
    if model["class_name"] not in _MODELS:
        raise ScenarioError(f"the model `{shorten(model['class_name'])}` is defined by code. Export it as ONNX.")
    writer = Writer(np.float64 if any(array.dtype == np.float64 for array in arrays.values()) else np.float32)
    outputs = _Conversion(writer, int(version[:1]), weights_of).model(model, None, ())
    names = ["output", *(f"output{index + 1}" for index in range(1, len(outputs)))]
    return writer.finish({name: signal.name for name, signal in zip(names, outputs, strict=True)}, opset=20)


class _Conversion:
    def __init__(self, writer: Writer, version: int, weights_of: WeightsOf) -> None:
        self._writer, self._version, self._weights_of = writer, version, weights_of

    def model(self, model: Config, inputs: list[Signal] | None, path: Path) -> list[Signal]:
        config = model["config"]
        layers = list(_paths(config if isinstance(config, list) else config["layers"], path))
        if model["class_name"] == "Sequential":
            signals = inputs or [self._input(layers[0][0]["config"], config)]
            for layer, place in layers:
                signals = signals if layer["class_name"] == "InputLayer" else self._call(layer, signals, place)
            return signals
        named = {place[-1][0]: layer for layer, place in layers}
        entries = [name for name, *_ in _references(config["input_layers"])]
        inputs = inputs or [self._input(named[name]["config"]) for name in entries]
        results = {name: [signal] for name, signal in zip(entries, inputs, strict=True)}
        for layer, place in layers:
            if (name := place[-1][0]) in results:
                continue
            if len(layer["inbound_nodes"]) != 1 or '"training": true' in json.dumps(layer["inbound_nodes"]):
                raise ValueError(f"the layer `{name}` must be called once, and not in training mode")
            arguments = [
                results[found[0]][found[2]] if isinstance(found, list) else found
                for found in _references(layer["inbound_nodes"][0])
            ]
            results[name] = self._call(layer, arguments, place)
        return [results[name][index] for name, _, index, *_ in _references(config["output_layers"])]

    def _input(self, config: Config, model: Any = ()) -> Signal:
        shape = config.get("batch_shape") or config.get("batch_input_shape") or dict(model).get("build_input_shape")
        if not shape or None in shape[1:]:
            raise ScenarioError("its input needs a fixed size. Start the model with `keras.Input(shape)`.")
        return Signal(self._writer.input(shape[1:], config["name"] + ":input"), len(shape))

    def _call(self, layer: Config, arguments: list[Any], path: Path) -> list[Signal]:
        if layer["class_name"] in _MODELS:
            return self.model(layer, arguments, path)
        result = Layer(self._writer, self._version, layer, lambda: self._weights_of(path)).apply(arguments)
        named = self._writer.add("Identity", result.name, name="/".join(name for name, _ in path) + ":0")
        return [Signal(named, result.rank)]


def _paths(layers: list[Config], path: Path) -> Iterator[tuple[Config, Path]]:
    """An archive names each layer's weights by its class in snake case, and counts repeats."""
    counts: Counter[str] = Counter()
    for layer in layers:
        kind = re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", layer["class_name"]).lower()
        name = layer.get("name") or layer["config"]["name"]
        yield layer, (*path, (name, f"{kind}_{counts[kind]}" if counts[kind] else kind))
        counts[kind] += 1


def _references(found: Any) -> Iterator[Any]:
    """The tensors, as [layer, call, output], and the plain numbers in a layer's arguments, in their order."""
    match found:
        case {"class_name": "__keras_tensor__", "config": {"keras_history": reference}}:
            yield reference
        case {"class_name": "__numpy__" | "__tensor__", "config": {"value": value}}:
            yield np.array(value, np.float64)
        case {"args": arguments}:
            yield from _references(arguments)
        case ["_CONSTANT_VALUE", -1, value, *options]:
            yield np.array(value, np.float64)
            yield from _operand(options)
        case [str(), int(), int(), *options]:
            yield found
            yield from _operand(options)
        case list() | dict():
            for part in found.values() if isinstance(found, dict) else found:
                yield from _references(part)
        case int() | float():
            yield np.array(found, np.float64)


def _operand(options: list[Config]) -> Iterator[Any]:
    """Keras 2 keeps the second operand of `x * y` among the options."""
    match options:
        case [{"y": [str(), int(), int()] as reference}]:
            yield reference
        case [{"y": value}]:
            yield np.array(value, np.float64)
