"""Result folders. `result.json` lists every other file with its hash, which tells our files from a user's."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from closedloop.errors import ScenarioError
from closedloop.method import Claim, Finding, Witness
from verifier.methods import make_method, result_type
from verifier.read.files import read_file
from verifier.result import FORMAT, Result
from verifier.scenario import RESOLVED_NAME, load
from verifier.verdict import Verdict

SUMMARY, ARRAYS, WITNESS, PICTURE = "result.json", "arrays.npz", "witness.npz", "picture.png"


def save_result(result: Result, folder: Path, picture: bool) -> None:
    check_replaceable(folder)
    target = folder.resolve()
    draft = target.with_name(f".result-{uuid.uuid4().hex}")
    previous = draft.with_suffix(".old")
    try:
        draft.mkdir(parents=True)
        for name, content in result.scenario.files.items():
            (draft / name).write_bytes(content)
        np.savez(draft / ARRAYS, **result.finding.arrays)  # type: ignore[arg-type]
        if result.witness:
            np.savez(draft / WITNESS, **vars(result.witness))
        if picture:
            result.figure().savefig(draft / PICTURE)
        summary = result.to_dict()
        summary["files"] = {path.name: _hash(path) for path in sorted(draft.iterdir())}
        summary["checksum"] = _checksum(summary)
        (draft / SUMMARY).write_text(json.dumps(summary, indent=2, allow_nan=False) + "\n", encoding="utf-8")
        check_replaceable(folder)
        if target.exists():
            target.rename(previous)
        draft.rename(target)
    except OSError as error:
        raise ScenarioError(f"cannot write {folder}: {error.strerror}. Choose another folder.") from None
    finally:
        if previous.exists() and not target.exists():
            previous.rename(target)
        for leftover in (draft, previous):
            shutil.rmtree(leftover, ignore_errors=True)


def check_replaceable(folder: Path) -> None:
    """Raise unless a result can be written there without loss."""
    try:
        target = folder.resolve()
        parent = next(parent for parent in target.parents or [target] if parent.exists())
        if not parent.is_dir() or not os.access(parent, os.W_OK):
            problem = f"cannot be made, as {parent} is not a writable folder"
        elif not target.exists():
            return
        elif not target.is_dir():
            problem = "is a file"
        elif foreign := _foreign_files(target):
            problem = f"holds `{foreign[0]}`, which is not part of an untouched result"
        elif target == Path.cwd():
            problem = "is the working directory, which cannot be replaced"
        else:
            return
    except (OSError, RuntimeError) as error:
        problem = f"cannot be used ({error})"
    raise ScenarioError(f"{folder} {problem}. Choose a new or empty folder for the result.")


def free_folder(wanted: Path) -> Path:
    """`wanted`, or the first of its numbered siblings that holds nothing of the user's."""
    return next(path for path in numbered(wanted) if not path.exists() or (path.is_dir() and not _foreign_files(path)))


def numbered(path: Path) -> Iterator[Path]:
    yield path
    yield from (path.with_stem(f"{path.stem}-{number}") for number in count(2))


def write_new(path: Path, content: bytes) -> None:
    """Write a file that does not exist yet."""
    try:
        with path.open("xb") as file:
            file.write(content)
    except OSError as error:
        raise ScenarioError(f"cannot write {path}: {error.strerror}. Choose another name.") from None


def load_result(folder: str | os.PathLike[str]) -> Result:
    """Open a result folder. It needs no file outside itself."""
    path = Path(folder)
    summary = _summary(path)
    for name, digest in summary["files"].items():
        if name != PICTURE and not ((path / name).is_file() and _hash(path / name) == digest):
            raise ScenarioError(f"{path / name} is missing or was changed. Restore it, or run the scenario again.")
    start = summary["worst_start"]
    finding = Finding(
        summary["risk"]["lower"],
        summary["risk"]["upper"],
        Claim(summary["claim"]),
        confidence=summary["confidence"],
        start=start and tuple(start.values()),
        details=summary["details"],
        witness=Witness(**_arrays(path / WITNESS)) if WITNESS in summary["files"] else None,
        arrays=_arrays(path / ARRAYS),
    )
    method = make_method(summary["method"], summary["settings"])
    return result_type(method)(
        load(path / RESOLVED_NAME),
        method,
        Verdict(summary["verdict"]),
        summary["reason"],
        finding,
        summary["seconds"],
        summary["stopped"],
        summary["version"],
        summary["hashes"],
        summary.get("methods", ()),
    )


def _arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(path, allow_pickle=False) as stored:
        return dict(stored)


def _summary(folder: Path) -> dict[str, Any]:
    path = folder / SUMMARY
    content = read_file(path, 1 << 20)
    try:
        summary = json.loads(content)
        newer, intact = summary["format"] > FORMAT, summary.get("checksum") == _checksum(summary)
    except (ValueError, TypeError, KeyError, RecursionError):
        newer = intact = False
    if newer:
        raise ScenarioError(f"{path} has format {summary['format']}, from a later version. Upgrade loop-verifier.")
    if not intact:
        raise ScenarioError(f"{path} is not a result, or was changed. Restore it, or run the scenario again.")
    return summary


def _foreign_files(folder: Path) -> list[str]:
    try:
        ours = _summary(folder)["files"] | {SUMMARY: _hash(folder / SUMMARY)}
    except ScenarioError:
        ours = {}
    entries = sorted(folder.iterdir())
    return [
        path.name for path in entries if not (path.name in ours and path.is_file() and _hash(path) == ours[path.name])
    ]


def _checksum(summary: dict[str, Any]) -> str:
    """Of the values, so that reformatting the JSON does no harm."""
    values = {key: value for key, value in summary.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
