"""A scenario as plain data, with the place that each entry came from."""

from __future__ import annotations

import os
import re
import warnings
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
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.scalarbool import ScalarBoolean
from ruamel.yaml.tokens import ScalarToken

from closedloop.errors import ScenarioError, shorten

MAX_BYTES = 4 << 20
MAX_ENTRIES = 200_000
MAX_DEPTH = 40

Key = tuple[str | int, ...]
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
    modules: dict[Key, object] = field(default_factory=dict)
    """Torch modules that were given in place of files."""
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
            limits = f"{MAX_ENTRIES:,} entries or {MAX_DEPTH} levels"
            raise self.error(key, f"the scenario has more than {limits}, counting aliases. Simplify it.")
        self.modules.pop(key, None)
        if key[-1:] == ("file",) and "network" in key and hasattr(value, "state_dict"):
            self.modules[key] = value
            return type(value).__name__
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


def parse_yaml(content: bytes | str, origin: str) -> object:
    loader = YAML()
    try:
        with warnings.catch_warnings(action="ignore"):
            data = loader.load(content)
    except DuplicateKeyError as error:
        name = str(error.problem).split('"')[1]
        message = f"the key `{name}` is a duplicate. Keep one, or merge the two."
        raise ScenarioError(message, f"{origin}:{error.problem_mark.line + 1}") from None
    except MarkedYAMLError as error:
        marks = [mark.line + 1 for mark in (error.context_mark, error.problem_mark) if mark]
        context = f" {error.context} from line {marks[0]}" if error.context and error.context_mark else ""
        raise ScenarioError(
            f"this is not valid YAML: {error.problem}{context}. Check the brackets and the indentation "
            '(plain spaces, not tabs). Quote text that has `:` or starts with `*`, and "x[0]" inside [...] or {...}.',
            f"{origin}:{marks[-1]}" if marks else origin,
        ) from None
    except ReaderError:
        raise ScenarioError("this is not UTF-8 text. Save the scenario as UTF-8.", origin) from None
    except (YAMLError, RecursionError, ValueError, TypeError, KeyError, AssertionError) as error:
        raise ScenarioError(f"this is not valid YAML: {shorten(error)}. Simplify it.", origin) from None
    for line, item in _swallowed_items(content):
        message = f"`{shorten(item)}` is indented so that it continues the line above. Line the list's items up."
        raise ScenarioError(message, f"{origin}:{line}")
    if loader.version and loader.version < (1, 2):
        raise ScenarioError("YAML 1.1 reads `y` and `n` as booleans. Remove the `%YAML` line.", f"{origin}:1")
    return data


def _swallowed_items(content: bytes | str) -> Iterator[tuple[int, str]]:
    """YAML folds an over-indented `- y >= 1` into the text above it, where it reads as a subtraction."""
    for token in YAML().scan(content):
        if isinstance(token, ScalarToken) and token.plain and token.end_mark.line > token.start_mark.line:
            for clause in re.split(r"\b(?:and|or)\b", token.value):
                if match := re.search(r"(?:[<>=]=.*?|^domain) (- .*[<>=]=.*)", clause):
                    yield token.end_mark.line + 1, match[1]
