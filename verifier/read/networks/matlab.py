"""ARCH-COMP's `.mat` files: the cell arrays `W` and `b`, and the activations' names in `act_fcns`."""

import io

import numpy as np
import scipy.io

from closedloop.errors import ScenarioError, shorten
from verifier.read.networks.writer import Writer

_ACTIVATIONS = {
    **dict.fromkeys(("linear", "purelin"), ""),
    **dict.fromkeys(("relu", "poslin"), "Relu"),
    **dict.fromkeys(("tanh", "tansig"), "Tanh"),
    **dict.fromkeys(("sigmoid", "logsig"), "Sigmoid"),
}
_CLIPS = {"satlin": (0.0, 1.0), "satlins": (-1.0, 1.0)}


def to_onnx(content: bytes) -> bytes:
    if content.startswith(b"MATLAB 7.3"):
        raise ScenarioError("it is in MATLAB's format 7.3. Save it with `save(file, 'W', 'b', 'act_fcns', '-v7')`.")
    found = scipy.io.loadmat(io.BytesIO(content))
    listed = found.get("act_fcns", found.get("activation_fcns"))
    if listed is None or not {"W", "b"} <= found.keys():
        held = shorten(", ".join(name for name in found if not name.startswith("__")) or "nothing")
        raise ScenarioError(
            f"it holds {held}. Save the cell arrays `W` and `b` with one activation for each layer in `act_fcns`, "
            "or use MATLAB's `exportONNXNetwork`."
        )
    names = [np.asarray(name).item().strip().lower() for name in listed.ravel()]
    matrices, biases = _cells(found["W"]), _cells(found["b"])
    if not len(matrices) == len(biases) == len(names):
        raise ValueError(f"it has {len(matrices)} matrices, {len(biases)} biases and {len(names)} activations")

    writer = Writer(np.float64)
    x = writer.input([matrices[0].shape[1]])
    for layer, (weights, bias, name) in enumerate(zip(matrices, biases, names, strict=True), 1):
        if bias.size != len(weights):
            raise ValueError(f"layer {layer} has {len(weights)} rows of weights and {bias.size} biases")
        x = writer.add("Gemm", x, weights, bias.ravel(), name=f"layer{layer}", transB=1)
        if name in _CLIPS:
            x = writer.add("Clip", x, *_CLIPS[name])
        elif name not in _ACTIVATIONS:
            known = ", ".join([*_ACTIVATIONS, *_CLIPS])
            raise ScenarioError(f"it uses the activation `{shorten(name)}`, which is not supported. Use {known}.")
        elif _ACTIVATIONS[name]:
            x = writer.add(_ACTIVATIONS[name], x)
    return writer.finish({"output": x})


def _cells(stored: np.ndarray) -> list[np.ndarray]:
    return [
        cell.astype(np.float64, casting="safe") for cell in (stored.ravel() if stored.dtype == object else [stored])
    ]
