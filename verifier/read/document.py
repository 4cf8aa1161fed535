"""A scenario as plain data, with the place that each entry came from."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date
from functools import reduce
from numbers import Integral, Real
from operator import getitem
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarbool import ScalarBoolean

from closedloop.errors import ScenarioError, shorten
from verifier.read.yaml import MAX_DEPTH, MAX_ENTRIES, TOO_MUCH

MAX_BYTES = 4 << 20
_MOST_INLINE = 256

type Key = tuple[str | int, ...]
"""The keys and indices that lead to an entry."""


def dotted(key: Key) -> str:
    return ".".join(map(str, key))


@dataclass
class Document:
    """Dicts with text keys, lists, text, numbers, booleans and None. Nothing is shared between entries."""

    origin: str
    folder: Path
    """Where its relative paths start."""
    data: Any = None
    lines: dict[Key, int] = field(default_factory=dict)
    overridden: set[Key] = field(default_factory=set)
    added: set[Key] = field(default_factory=set)
    """Overrides that matched no entry."""
    objects: dict[Key, Any] = field(default_factory=dict)
    """Torch modules and large arrays, which stand in for the files at these keys."""
    _entries: int = 0

    @staticmethod
    def of(data: object, origin: str, folder: Path) -> Document:
        document = Document(origin, folder)
        document.data = document._plain(data, ())
        if not isinstance(document.data, dict):
            raise document.error((), "a scenario is a mapping with `state`, `plant`, `initial` and `property`.")
        return document

    def entry(self, key: Key) -> Any:
        return reduce(getitem, key, self.data)

    def place(self, key: Key) -> str:
        if self.is_overridden(key):
            return f"{self.origin}, as set by `{dotted(key)}`"
        for length in range(len(key), -1, -1):
            if key[:length] in self.lines:
                return f"{self.origin}:{self.lines[key[:length]]}"
        return f"{self.origin}, at `{dotted(key)}`" if key else self.origin

    def is_overridden(self, key: Key) -> bool:
        return any(key[: len(prefix)] == prefix for prefix in self.overridden)

    def error(self, key: Key, message: str) -> ScenarioError:
        return ScenarioError(message, self.place(key))

    @contextmanager
    def at(self, key: Key) -> Iterator[None]:
        """Give errors that have no place yet this one."""
        try:
            yield
        except ScenarioError as error:
            raise (error if error.place else self.error(key, str(error))) from None

    def override(self, path: str, value: object) -> None:
        """Replace the entry at a dotted path, making mappings on the way. None removes the entry."""
        entry, key = self.data, ()  # type: Any, Key
        steps = [step.strip() for step in str(path).split(".")]
        for depth, step in enumerate(steps, start=1):
            index: Any = step
            if isinstance(entry, list) and step.isdecimal() and int(step) < len(entry):
                index = int(step)
            elif not isinstance(entry, dict) or not step:
                raise ScenarioError(f"cannot set `{path}`: `{dotted(key)}` has no entry `{step}`.", self.origin)
            key = (*key, index)
            if isinstance(entry, dict) and step not in entry:
                if value is None:
                    raise ScenarioError(f"cannot remove `{path}`: there is no such entry.", self.origin)
                self.overridden.add(key)
                self.added.add(key)
                entry[step] = {}
            if depth < len(steps):
                entry = entry[index]
            elif value is None:
                del entry[index]
            else:
                self.overridden.add(key)
                entry[index] = self._plain(value, key)

    def _plain(self, value: object, key: Key) -> Any:
        self._entries += 1
        if self._entries > MAX_ENTRIES or len(key) > MAX_DEPTH:
            raise self.error(key[:3], TOO_MUCH)
        self.objects.pop(key, None)
        if key[-1:] == ("file",) and "network" in key and hasattr(value, "state_dict"):
            self.objects[key] = value
            return type(value).__name__
        if key[:-1] == ("constants",) and isinstance(value, np.ndarray) and value.size > _MOST_INLINE:
            self.objects[*key, "file"] = value
            return {"file": f"{key[-1]}.npy"}
        if isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        if isinstance(value, CommentedMap | CommentedSeq):
            self.lines.setdefault(key, value.lc.line + 1)
            for index, position in (value.lc.data or {}).items():
                self.lines[(*key, str(index) if isinstance(value, dict) else index)] = position[0] + 1
        if isinstance(value, Mapping):
            return {str(name): self._plain(item, (*key, str(name))) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._plain(item, (*key, index)) for index, item in enumerate(value)]
        if isinstance(value, bool | ScalarBoolean):
            return bool(value)
        if isinstance(value, Real):
            return int(value) if isinstance(value, Integral) else float(value)
        if isinstance(value, str | date | os.PathLike):
            return str(value)
        if value is not None:
            raise self.error(key, f"`{shorten(value)}` is not text, a number, a list or a mapping.")
        return None
