"""Keras's layers as ONNX operators. Channels come last."""

import re
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from closedloop.errors import ScenarioError, shorten
from verifier.read.networks.writer import Writer

type Config = dict[str, Any]

_ACTIVATIONS = {
    **{name: name.title() for name in ("relu", "tanh", "sigmoid", "softplus", "softsign", "softmax")},
    **{name: name.title() for name in ("elu", "selu", "celu", "gelu", "mish")},
    "linear": "Identity",
    "exponential": "Exp",
    "log_softmax": "LogSoftmax",
    "hard_silu": "HardSwish",
    "hard_swish": "HardSwish",
}
_MERGES = {"Add": "Add", "Subtract": "Sub", "Multiply": "Mul", "TrueDivide": "Div", "Maximum": "Max", "Minimum": "Min"}
_TF_OPERATORS = {
    "__operators__.add": "Add",
    "math.add": "Add",
    "math.subtract": "Subtract",
    "math.multiply": "Multiply",
    "math.truediv": "TrueDivide",
}
_FOR_TRAINING = r"(Alpha|Gaussian|Spatial)?Dropout(\dD)?|GaussianNoise|ActivityRegularization|Identity"


class Signal(NamedTuple):
    name: str
    rank: int


class Layer:
    def __init__(self, writer: Writer, version: int, layer: Config, weights: Callable[[], list[np.ndarray]]) -> None:
        self._writer, self._add, self._version, self._weights = writer, writer.add, version, weights
        self._kind, self._config = layer["class_name"], layer["config"]
        if self._kind == "TFOpLambda":
            self._kind = _TF_OPERATORS.get(self._config["function"], f"tf.{self._config['function']}")

    def apply(self, arguments: list[Any]) -> Signal:
        """`arguments` are signals, or plain numbers where the model does arithmetic."""
        kind, config = self._kind, self._config
        rank = max(argument.rank for argument in arguments if isinstance(argument, Signal))
        operands = [argument.name if isinstance(argument, Signal) else argument for argument in arguments]
        if config.get("data_format") == "channels_first":
            raise ValueError(f"its {kind} layer has the channels first")
        if kind in _MERGES and len(operands) > 1:
            if any(isinstance(argument, Signal) and argument.rank < rank for argument in arguments):
                raise ValueError(f"its {kind} layer joins tensors of different ranks")
            return Signal(reduce(lambda a, b: self._add(_MERGES[kind], a, b), operands), rank)
        if kind == "Concatenate":
            return Signal(self._add("Concat", *operands, axis=config["axis"]), rank)
        x = operands[0]
        if kind == "Flatten":
            result = Signal(self._add("Flatten", x), 2)
        elif kind == "Reshape":
            result = Signal(self._add("Reshape", x, [0, *config["target_shape"]]), 1 + len(config["target_shape"]))
        elif found := re.fullmatch(r"Global(Max|Average)Pooling\dD", kind):
            keep = int(config.get("keepdims", False))
            reduction = "ReduceMax" if found[1] == "Max" else "ReduceMean"
            result = Signal(self._add(reduction, x, range(1, rank - 1), keepdims=keep), rank if keep else 2)
        else:
            result = Signal(self._same_rank(x, rank), rank)
        if len(operands) > 1:
            raise ValueError(f"its {kind} layer has more than one input")
        return result

    def _same_rank(self, x: str, rank: int) -> str:
        add, config = self._add, self._config
        match self._kind:
            case "Dense":
                kernel, *bias = self._take(True, config["use_bias"])
                return self._activate(reduce(lambda y, b: add("Add", y, b), bias, add("MatMul", x, kernel)), rank)
            case "Activation":
                return self._activate(x, rank)
            case "ReLU" if not config.get("threshold"):
                x = add("PRelu", x, float(config["negative_slope"])) if config.get("negative_slope") else add("Relu", x)
                return x if config.get("max_value") is None else add("Min", x, float(config["max_value"]))
            case "LeakyReLU":
                return add("PRelu", x, float(config.get("negative_slope", config.get("alpha"))))
            case "PReLU":
                return add("PRelu", x, *self._take(True))
            case "ELU":
                return add("Elu", x, alpha=float(config["alpha"]))
            case "Softmax":
                return add("Softmax", x, axis=config["axis"])
            case "Rescaling":
                return add("Add", add("Mul", x, _numbers(config["scale"])), _numbers(config["offset"]))
            case "Normalization" | "BatchNormalization" | "LayerNormalization":
                if config["axis"] not in (-1, [-1], rank - 1, [rank - 1], None, []):
                    raise ValueError(f"its {self._kind} layer must work along the last axis")
                return self._normalise(x)
            case kind if re.fullmatch(r"(Conv|MaxPooling|AveragePooling)\dD", kind):
                first = add("Transpose", x, perm=[0, rank - 1, *range(1, rank - 1)])
                return self._activate(add("Transpose", self._slide(first), perm=[0, *range(2, rank), 1]), rank)
            case kind if re.fullmatch(_FOR_TRAINING, kind):
                return x
        raise ScenarioError(
            f"it uses the layer {shorten(self._kind)} in a form that is not supported. Export it as ONNX."
        )

    def _take(self, *present: bool) -> list[np.ndarray]:
        if len(weights := self._weights()) != sum(present):
            raise ValueError(f"its {self._kind} layer has {len(weights)} arrays of weights, and needs {sum(present)}")
        return weights

    def _activate(self, x: str, rank: int) -> str:
        add = self._add
        activation: Any = self._config.get("activation") or "linear"
        match activation:
            case {"class_name": kind, "config": dict()} as layer if kind != "__lambda__":
                return Layer(self._writer, self._version, layer, list).apply([Signal(x, rank)]).name
            case str(name) if name in _ACTIVATIONS:
                return add(_ACTIVATIONS[name], x)
            case "silu" | "swish":
                return add("Mul", x, add("Sigmoid", x))
            case "leaky_relu":
                return add("PRelu", x, 0.2)
            case "relu6":
                return add("Clip", x, 0.0, 6.0)
            case "hard_tanh":
                return add("Clip", x, -1.0, 1.0)
            case "hard_sigmoid":  # Keras 3 changed its slope
                return add("Clip", add("Add", add("Div", x, 5.0 if self._version < 3 else 6.0), 0.5), 0.0, 1.0)
            case other:
                raise ScenarioError(
                    f"it uses the activation `{shorten(other)}`, which is not supported. Export it as ONNX."
                )

    def _normalise(self, x: str) -> str:
        add, config = self._add, self._config
        if config.get("invert") or config.get("rms_scaling") or config.get("renorm"):
            raise ValueError(f"its {self._kind} layer has an option that is not supported")
        if self._kind == "Normalization":
            given = config.get("mean") is not None
            mean, variance = map(_numbers, (config["mean"], config["variance"]) if given else self._weights()[:2])
            return add("Div", add("Sub", x, mean), add("Max", add("Sqrt", variance), 1e-7))
        is_batch = self._kind == "BatchNormalization"
        weights = self._take(config["scale"], config["center"], is_batch, is_batch)
        scale = weights.pop(0) if config["scale"] else 1.0
        bias = weights.pop(0) if config["center"] else 0.0
        if not is_batch:
            return add("LayerNormalization", x, scale, bias, epsilon=float(config["epsilon"]))
        factor = add("Div", scale, add("Sqrt", add("Add", weights[1], float(config["epsilon"]))))
        return add("Add", add("Mul", add("Sub", x, weights[0]), factor), bias)

    def _slide(self, x: str) -> str:
        config = self._config
        window: Config = {"strides": config["strides"]}
        if config["padding"] == "causal":
            window["pads"] = [(config["kernel_size"][0] - 1) * config["dilation_rate"][0], 0]
        else:
            window["auto_pad"] = {"valid": "VALID", "same": "SAME_UPPER"}[config["padding"]]
        if not self._kind.startswith("Conv"):
            return self._add(self._kind.partition("ing")[0], x, kernel_shape=config["pool_size"], **window)
        kernel, *bias = self._take(True, config["use_bias"])
        filters = np.moveaxis(kernel, (-1, -2), (0, 1))
        return self._add(
            "Conv", x, filters, *bias, dilations=config["dilation_rate"], group=config.get("groups", 1), **window
        )


def _numbers(value: Any) -> np.ndarray:
    return np.array(value["config"]["value"] if isinstance(value, dict) else value, np.float64)
