"""Network files."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from closedloop.errors import ScenarioError
from closedloop.network import Network
from verifier.read.files import read_file

MAX_BYTES = 256 << 20


@dataclass(frozen=True, eq=False)
class NetworkFile:
    network: Network
    content: bytes
    """The model as one ONNX file, with any external weights brought in."""
    hashes: dict[str, str]
    """SHA-256 of each file that was read, by its path from the model's folder."""


def load_network(path: str | os.PathLike[str], tensor: str | None = None) -> Network:
    """Read an ONNX file. The network computes its first output, or the tensor named."""
    return read_network(Path(path), tensor).network


def read_network(path: Path, tensor: str | None) -> NetworkFile:
    import onnx  # slow to import
    from google.protobuf.message import DecodeError
    from onnx.external_data_helper import ExternalDataInfo, uses_external_data

    from verifier.read.onnx_graph import translate

    content = read_file(path, MAX_BYTES)
    hashes = {path.name: hashlib.sha256(content).hexdigest()}
    try:
        model = onnx.load_model_from_string(content)
        weights = filter(uses_external_data, model.graph.initializer)
        if external := sorted({ExternalDataInfo(stored).location for stored in weights}):
            onnx.load_external_data_for_model(model, str(path.parent))
            content = model.SerializeToString()
        hashes |= {name: hashlib.sha256(read_file(path.parent / name, MAX_BYTES)).hexdigest() for name in external}
    except DecodeError:
        raise ScenarioError(f"{path} is not an ONNX file. Export the network as ONNX.") from None
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise ScenarioError(f"{path} keeps weights in a file that must lie beside it: {error}") from None
    try:
        return NetworkFile(Network(translate(model, tensor)), content, hashes)
    except ScenarioError as error:
        raise ScenarioError(f"{path} cannot be used: {error}") from None
