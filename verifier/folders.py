"""Writing output without loss. A folder's summary lists our files with their hashes, which tells them from a user's."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from closedloop.errors import ScenarioError
from verifier.read.files import read_file

type Summary = dict[str, Any]
type Fill = Callable[[Path], Summary]
"""Writes files into an empty folder, and returns the summary's own entries."""


def write_folder(folder: Path, fill: Fill, summary_name: str) -> None:
    """Write a folder whole or not at all. It replaces only an empty one, or an untouched one of the same kind."""
    check_replaceable(folder, summary_name)
    target = folder.resolve()
    with _draft(target.parent, fill, summary_name, folder) as draft:
        check_replaceable(folder, summary_name)
        previous = draft.with_suffix(".old")
        try:
            if target.exists():
                target.rename(previous)
            draft.rename(target)
        finally:
            if previous.exists() and not target.exists():
                previous.rename(target)
            shutil.rmtree(previous, ignore_errors=True)


def write_into(folder: Path, fill: Fill, summary_name: str) -> None:
    """Put files into a folder that may hold other things, in place of those written there before."""
    with _draft(folder, fill, summary_name, folder) as draft:
        names = [path.name for path in draft.iterdir()]
        check_writable(folder, names, summary_name)
        for name in _our_files(folder, summary_name).difference(names):
            (folder / name).unlink()
        for name in sorted(names, key=summary_name.__eq__):
            (draft / name).replace(folder / name)


def write_files(draft: Path, files: Mapping[str, bytes]) -> None:
    """Into a folder that is ours alone."""
    for name, content in files.items():
        (draft / name).write_bytes(content)


def write_new(path: Path, content: bytes) -> None:
    """Write a file that does not exist yet."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(content)
    except OSError as error:
        raise ScenarioError(f"cannot write {path}: {error.strerror}. Choose another name.") from None


def check_replaceable(folder: Path, summary_name: str) -> None:
    """Raise unless `write_folder` can write there."""
    check_writable(folder, None, summary_name)
    if folder.resolve() == Path.cwd():
        raise ScenarioError(f"{folder} is the working directory, which cannot be replaced. Choose another folder.")


def check_writable(folder: Path, names: Iterable[str] | None, summary_name: str) -> None:
    """Raise unless the folder can be made, and the files named (or all) can be replaced without loss."""
    try:
        target = folder.resolve()
        home = next(path for path in (*([target] if names else []), *target.parents, target) if path.exists())
        if target.exists() and not target.is_dir():
            problem = "is a file"
        elif not home.is_dir() or not os.access(home, os.W_OK):
            problem = f"cannot be written, as {home} is not a writable folder"
        elif target.exists() and (foreign := _foreign_files(target, summary_name, names)):
            problem = f"holds `{foreign[0]}`, which is not part of an untouched result"
        else:
            return
    except (OSError, RuntimeError) as error:
        problem = f"cannot be used ({error})"
    raise ScenarioError(f"{folder} {problem}. Choose a new or empty folder.")


def free_folder(wanted: Path, summary_name: str) -> Path:
    """`wanted`, or the first of its numbered siblings that holds nothing of the user's."""
    free = (
        path
        for path in numbered(wanted)
        if not path.exists() or (path.is_dir() and not _foreign_files(path, summary_name))
    )
    return next(free)


def numbered(path: Path) -> Iterator[Path]:
    yield path
    yield from (path.with_stem(f"{path.stem}-{number}") for number in count(2))


def read_summary(path: Path, newest_format: int | None = None) -> Summary:
    """Raises if the file is not as it was written."""
    content = read_file(path, 64 << 20)
    try:
        summary = json.loads(content)
        newer = newest_format is not None and summary["format"] > newest_format
        intact = summary["checksum"] == _checksum(summary)
    except ValueError, TypeError, KeyError, RecursionError:
        newer = intact = False
    if newer:
        raise ScenarioError(f"{path} has format {summary['format']}, from a later version. Upgrade loop-verifier.")
    if not intact:
        raise ScenarioError(f"{path} is not a result, or was changed. Restore it, or run the scenario again.")
    return summary


def is_intact(path: Path, digest: str | None) -> bool:
    return digest is not None and path.is_file() and _hash(path) == digest


@contextmanager
def _draft(parent: Path, fill: Fill, summary_name: str, folder: Path) -> Iterator[Path]:
    draft = parent / f".draft-{uuid.uuid4().hex}"
    try:
        draft.mkdir(parents=True)
        summary = fill(draft)
        summary["files"] = {path.name: _hash(path) for path in sorted(draft.iterdir())}
        summary["checksum"] = _checksum(summary)
        (draft / summary_name).write_text(json.dumps(summary, indent=2, allow_nan=False) + "\n", encoding="utf-8")
        yield draft
    except OSError as error:
        raise ScenarioError(f"cannot write {folder}: {error.strerror}. Choose another folder.") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _our_files(folder: Path, summary_name: str) -> set[str]:
    try:
        files = read_summary(folder / summary_name)["files"]
    except ScenarioError:
        return set()
    return {summary_name, *(path.name for path in folder.iterdir() if is_intact(path, files.get(path.name)))}


def _foreign_files(folder: Path, summary_name: str, among: Iterable[str] | None = None) -> list[str]:
    foreign = {path.name for path in folder.iterdir()} - _our_files(folder, summary_name)
    return sorted(foreign if among is None else foreign.intersection(among))


def _checksum(summary: Summary) -> str:
    """Of the values, so that reformatting the JSON does no harm."""
    values = {key: value for key, value in summary.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
