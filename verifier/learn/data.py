"""Tables of samples: CSV with a header, NPZ, or a mapping of arrays."""

import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from closedloop.arrays import Floats
from closedloop.errors import ScenarioError, shorten
from verifier.learn.spreadsheet import read_columns
from verifier.read.files import read_file

type Data = str | os.PathLike[str] | Mapping[str, ArrayLike]

_MAX_BYTES, _FEWEST = 256 << 20, 20


def read_table(data: Data, groups: Mapping[str, Sequence[str]]) -> list[Floats]:
    """An (n, columns) array for each group, from its columns by name or from one matrix with the group's name."""
    origin = "the data" if isinstance(data, Mapping) else str(data)
    needed = [name for names in groups.values() for name in names]
    table = data if isinstance(data, Mapping) else _read(Path(data), [*needed, *groups])
    arrays: list[Floats] = []
    for group, names in groups.items():
        missing = [name for name in names if name not in table]
        if missing and group not in table:
            raise ScenarioError(
                f"{origin} has no column `{missing[0]}`. It needs exactly these names: {', '.join(needed)}."
            )
        try:
            array = np.array(table[group] if missing else np.transpose([table[name] for name in names]), np.float64)
        except TypeError, ValueError:
            raise ScenarioError(f"{origin} needs columns of numbers, all of one length. Check `{group}`.") from None
        array = array[:, None] if array.ndim == 1 else array
        if array.shape[1:] != (len(names),) or (arrays and len(array) != len(arrays[0])):
            raise ScenarioError(f"in {origin}, `{group}` has the shape {array.shape}. Give each sample one row.")
        if not np.isfinite(array).all():
            row = np.flatnonzero(~np.isfinite(array).all(axis=1))[0]
            raise ScenarioError(f"sample {row + 1} of {origin} holds NaN or an infinity. Remove it.")
        arrays.append(array)
    if len(arrays[0]) < _FEWEST:
        raise ScenarioError(f"{origin} has {len(arrays[0])} samples. Give at least {_FEWEST}.")
    return arrays


def _read(path: Path, wanted: Sequence[str]) -> Mapping[str, ArrayLike]:
    content = read_file(path, _MAX_BYTES)
    if not content.startswith(b"PK"):
        return read_columns(content, wanted, str(path))
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as stored:
            if not all(member.filename.endswith(".npy") for member in stored.zip.infolist()):
                raise ValueError("it is a workbook or another kind of archive")
            if sum(member.file_size for member in stored.zip.infolist()) > _MAX_BYTES:
                raise ValueError(f"it unpacks to more than the limit of {_MAX_BYTES >> 20} MB")
            return {name: stored[name] for name in wanted if name in stored}
    except Exception as error:  # a damaged archive raises many kinds
        advice = "Give an NPZ file of numbers, or a CSV file with a header."
        raise ScenarioError(f"cannot read {path}: {shorten(error, 120).rstrip('.')}. {advice}") from None
