"""Network files and torch modules."""

from __future__ import annotations

import hashlib
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeGuard

from closedloop.errors import ScenarioError, shorten
from closedloop.network import Network
from verifier.read.files import read_file
from verifier.read.networks.limits import MAX_BYTES

if TYPE_CHECKING:
    from torch.nn import Module

_EXPORT = "torch.onnx.export({}, (torch.zeros(1, INPUTS),), 'policy.onnx', dynamo=False)"
_PICKLED = {
    **dict.fromkeys(
        (".pt", ".pth", ".pkl", ".pickle", ".ckpt"), f"Load it in torch, and run `{_EXPORT.format('model.eval()')}`."
    ),
    ".zip": "For Stable-Baselines3, load the model, wrap `model.policy(observation, deterministic=True)` in a torch "
    f"module, and run `{_EXPORT.format('wrapper')}`.",
}


@dataclass(frozen=True, eq=False)
class NetworkFile:
    network: Network
    content: bytes
    """The model as one ONNX file, whatever its format was, with any external weights brought in."""
    hashes: dict[str, str]
    """SHA-256 of each file that was read, by its path from the model's folder."""


def load_network(
    source: str | os.PathLike[str] | Module, tensor: str | None = None, *, inputs: int | None = None
) -> Network:
    """Read an .onnx, .nnet, .h5, .keras or .mat file, or a torch module.

    The network computes its first output, or the tensor named. `inputs` is the size of a module's input, where that
    is not the size that one of its linear layers takes.
    """
    return read_network(
        Path(source) if isinstance(source, str | os.PathLike) else source, tensor, inputs=inputs
    ).network


def _is_module(source: object) -> TypeGuard[Module]:
    """Without importing torch."""
    return "torch" in sys.modules and isinstance(source, sys.modules["torch"].nn.Module)


def read_network(source: object, tensor: str | None = None, *, inputs: int | None = None) -> NetworkFile:
    """From a `Path` or a torch module."""
    from verifier.read.networks.protos import embed_weights, parse_model
    from verifier.read.networks.translate import translate

    if not isinstance(source, Path) and not _is_module(source):
        raise ScenarioError(f"a network is a file's path or a torch module, and not `{shorten(repr(source))}`.")
    if isinstance(source, Path) and (advice := _PICKLED.get(source.suffix.lower())):
        raise ScenarioError(
            f"{source} may hold a pickle, which can run any code, so it is not read. Export it as ONNX. {advice} "
            "docs/networks.md has the steps."
        )
    files = {source.name: read_file(source, MAX_BYTES)} if isinstance(source, Path) else {}
    try:
        if isinstance(source, Path):
            content = _to_onnx(files[source.name], source.suffix.lower())
        else:
            from verifier.read.networks import modules

            content = files[f"{type(source).__name__}.onnx"] = modules.to_onnx(source, inputs)
        model = parse_model(content)
        if isinstance(source, Path) and (external := embed_weights(model, source)):
            content, files = model.SerializeToString(), files | external
        if len(content) > MAX_BYTES:
            raise ScenarioError(f"as one file it is larger than the limit of {MAX_BYTES >> 20} MB. Use a smaller one.")
        network = Network(translate(model, tensor))
    except ScenarioError as error:
        name = source if isinstance(source, Path) else f"the module {type(source).__name__}"
        raise ScenarioError(f"{name} cannot be used: {error}") from error.__cause__
    return NetworkFile(network, content, {name: hashlib.sha256(file).hexdigest() for name, file in files.items()})


def _to_onnx(content: bytes, suffix: str) -> bytes:
    from verifier.read.networks import apart, nnet

    if suffix in apart.CONVERTERS:
        return apart.to_onnx(content, suffix)
    try:
        return nnet.to_onnx(content) if suffix == ".nnet" else content
    except ScenarioError:
        raise
    except ValueError as error:
        raise ScenarioError(f"it is not a .nnet network that can be read: {shorten(error, 200)}.") from None
