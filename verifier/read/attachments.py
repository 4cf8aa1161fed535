"""The files that a scenario names: networks and arrays."""

import hashlib
import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from closedloop.arrays import Floats
from closedloop.errors import ScenarioError
from closedloop.network import Network
from closedloop.vectors import MOST_ELEMENTS
from verifier.read.document import Document, Key
from verifier.read.files import read_file
from verifier.read.network import read_network

_MOST_ARRAY_BYTES = 16 << 20
_MOST_FILES = 256


def file_entries(data: Mapping[str, Any]) -> Iterator[tuple[Key, dict[str, Any], str]]:
    """Each entry of a valid scenario that has a `file`: its key, the entry, and the file's name in a result folder."""
    for section in ("controller", "plant"):
        networks = data.get(section, {}).get("network", [])
        if isinstance(networks, dict):
            yield (section, "network"), networks, f"{section}.onnx"
        else:
            for index, entry in enumerate(networks):
                yield (section, "network", index), entry, f"{section}-{index + 1}.onnx"
    # They are numbered, since `A` and `a` would be one file on some disks.
    arrays = [(name, entry) for name, entry in data.get("constants", {}).items() if isinstance(entry, dict)]
    for index, (name, entry) in enumerate(arrays, start=1):
        yield ("constants", name), entry, f"constant-{index}.npy"


@dataclass
class Attachments:
    networks: dict[Key, Network] = field(default_factory=dict)
    arrays: dict[Key, Floats] = field(default_factory=dict)
    contents: dict[str, bytes] = field(default_factory=dict)
    """By their names in a result folder."""
    hashes: dict[str, str] = field(default_factory=dict)
    """By their paths in the scenario."""

    @staticmethod
    def of(document: Document, states: int) -> Attachments:
        found = Attachments()
        if len(entries := list(file_entries(document.data))) > _MOST_FILES:
            raise document.error((), f"the scenario names more than the limit of {_MOST_FILES} files. Use fewer.")
        for key, entry, stored_name in entries:
            place, named = (*key, "file"), Path(str(entry["file"]))
            path = named if document.is_overridden(place) else document.folder / named
            with document.at(place):
                if key[0] == "constants":
                    given = document.objects.get(place)
                    content = read_file(path, _MOST_ARRAY_BYTES) if given is None else _npy(given)
                    found.arrays[key], hashes = _array(content, path), {path.name: hashlib.sha256(content).hexdigest()}
                else:
                    tensor = str(entry["tensor"]) if "tensor" in entry else None
                    read = read_network(document.objects.get(place, path), tensor, inputs=_likely_size(entry, states))
                    found.networks[key], content, hashes = read.network, read.content, read.hashes
            found.contents[stored_name] = content
            found.hashes.update(((named.parent / name).as_posix(), digest) for name, digest in hashes.items())
        return found


def _likely_size(entry: Mapping[str, Any], states: int) -> int | None:
    """The input size to try first on a torch module. Not for a lone name, which may be a vector's."""
    if "inputs" not in entry:
        return states
    return len(entry["inputs"]) if isinstance(entry["inputs"], list) and len(entry["inputs"]) > 1 else None


def _npy(array: np.ndarray) -> bytes:
    if array.dtype.hasobject:
        raise ScenarioError("the array holds objects. Give it numbers, with `astype(float)`.")
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def _array(content: bytes, path: Path) -> Floats:
    try:
        array = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    except Exception:  # a damaged header raises many kinds
        raise ScenarioError(f"{path} is not a .npy file of numbers. Write it with `numpy.save`.") from None
    if array.dtype.kind not in "fiub" or array.ndim > 2 or not 0 < array.size <= MOST_ELEMENTS:
        raise ScenarioError(
            f"{path} holds {array.dtype} in the shape {array.shape}. "
            f"A constant is a vector or matrix of up to {MOST_ELEMENTS:,} real numbers."
        )
    with np.errstate(all="ignore"):
        numbers = array.astype(np.float64)
    if not np.isfinite(numbers).all():
        raise ScenarioError(f"{path} holds NaN or an infinity. Give finite numbers.")
    return numbers
