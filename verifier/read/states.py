"""The states, and the entries that are keyed by their names."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import Any

from closedloop import vectors
from closedloop.errors import ScenarioError, shorten, suggest
from closedloop.expression import Scope
from closedloop.graph import Builder
from closedloop.periodic import Circle
from verifier.read.document import Key
from verifier.read.names import Names
from verifier.read.schema import ScenarioFile, formulas, interval

SET_KEYS = frozenset({"all", "polygon", "axes", "set", "during", "robot"})
_MOST_VALUES = 1000


class States:
    def __init__(self, file: ScenarioFile, names: Names) -> None:
        self._names = names
        self._elements: dict[str, list[str]] = {}
        for index, (name, size) in enumerate(file.state):
            if name in SET_KEYS:
                raise names.document.error(("state", index), f"`{name}` is a key of sets. Give the state another name.")
            self._elements[name] = names.declare_input(name, size, ("state", index))
        self.names = tuple(element for elements in self._elements.values() for element in elements)
        self._axes = {name: axis for axis, name in enumerate(self.names)}
        self.periodic = {
            axis: self._circle(file.periodic[label], key)
            for label, key, axes in self.keyed(file.periodic, ("periodic",))
            for axis in axes
        }
        self.discrete = {
            axis: self._values(file.discrete[label], key)
            for label, key, axes in self.keyed(file.discrete, ("discrete",))
            for axis in axes
        }
        for axis in self.periodic.keys() & self.discrete.keys():
            raise names.document.error(("discrete",), f"`{self.names[axis]}` is also periodic. Keep one of the two.")
        names.circles = {self.names[axis]: circle for axis, circle in self.periodic.items()}

    def is_named_by(self, label: str) -> bool:
        return label.partition("[")[0].strip() in self._elements

    def is_whole_circle(self, axis: int, ends: tuple[float, float]) -> bool:
        return axis in self.periodic and ends[1] - ends[0] >= (1 - 1e-14) * self.periodic[axis].period

    def axes(self, label: str, key: Key) -> list[int]:
        """Of a state, a vector of them, or a part of one such as `x[0]` or `x[:3]`."""
        if label in self._elements:
            return [self._axes[name] for name in self._elements[label]]
        with self._names.document.at(key):
            if not self.is_named_by(label):
                others = sorted(SET_KEYS) if key[0] in ("initial", "property", "sets") else []
                hint = "Write decimals with a point." if label.isdigit() else suggest(label, [*self._elements, *others])
                hint = "Quote an expression that has a comma." if ")" in label else hint
                raise ScenarioError(f"`{shorten(label)}` is not a state. {hint}")
            expression, name = self._names.parse(label, key), label.partition("[")[0].strip()
            if not isinstance(expression.tree, ast.Subscript) or expression.names != {name}:
                raise ScenarioError(
                    f"`{shorten(label)}` is not a state. Write a part of one as `{name}[0]` or `{name}[:2]`."
                )
            scope = Scope(Builder(0), {name: vectors.as_array(list(map(Fraction, self.axes(name, key))))})
            return list(map(int, vectors.flat(scope.compile_any(expression))))

    def keyed(
        self, entries: Mapping[str, Any], key: Key, taken: set[int] | None = None
    ) -> Iterator[tuple[str, Key, list[int]]]:
        """Each entry's label, key and axes. No axis may come twice, or be among those `taken`."""
        taken = set() if taken is None else taken
        for label in entries:
            axes = self.axes(label, (*key, label))
            for axis in taken.intersection(axes):
                raise self._names.document.error((*key, label), f"`{self.names[axis]}` has two entries. Keep one.")
            taken.update(axes)
            yield label, (*key, label), axes

    def sides(self, entry: Mapping[str, Any], key: Key) -> dict[int, tuple[float, float]]:
        """A box's intervals by axis. An entry for a part of a vector replaces that for the whole."""
        sides: dict[int, tuple[float, float]] = {}
        for is_whole in (True, False):
            labels = {label: ends for label, ends in entry.items() if (label in self._elements) == is_whole}
            for label, place, axes in self.keyed(labels, key):
                with self._names.document.at(place):
                    sides.update(
                        zip(
                            axes,
                            spread(intervals(self._names, labels[label], place, len(axes)), label, len(axes)),
                            strict=True,
                        )
                    )
        return sides

    def _circle(self, ends: tuple[str, str], key: Key) -> Circle:
        low, high = map(float, self._names.interval(ends, key))
        if not 1e-6 * max(-low, high, 1e-50) < high - low < 1e50:
            raise self._names.document.error(key, "the interval is one period, so it needs some width: [-pi, pi].")
        return Circle.of(low, high)

    def _values(self, texts: Any, key: Key) -> tuple[float, ...]:
        values = sorted(map(float, self._names.numbers(texts, key)))
        size = max(-values[0], values[-1])
        if (
            not 2 <= len(values) <= _MOST_VALUES
            or size > 1e50
            or min(b - a for a, b in pairwise(values)) <= 1e-6 * size
        ):
            message = f"a discrete state lists from 2 to {_MOST_VALUES:,} clearly different values, such as [0, 1, 2]."
            raise self._names.document.error(key, message)
        return tuple(values)


def spread[Item](items: Sequence[Item], label: str, size: int) -> list[Item]:
    """One item for each element of `label`, from as many or from one for all."""
    if len(items) not in (1, size):
        raise ScenarioError(
            f"`{label}` has the shape ({size},), but its entry has ({len(items)},). Give one, or one for each."
        )
    return list(items) * (size // len(items))


def intervals(names: Names, entry: Any, key: Key, size: int | None) -> list[tuple[float, float]]:
    """From a point, [low, high], or a list of those for a vector, whose `size` may be known."""
    entry = formulas(entry)
    if not isinstance(entry, list):
        return [(float(value), float(value)) for value in names.numbers(entry, key)]
    if any(isinstance(item, list) for item in entry) or (len(entry) > 2 and len(entry) == size):
        pairs = [interval(item) if isinstance(item, list) else (item, item) for item in entry]
        return [(float(low), float(high)) for low, high in (names.interval(pair, key) for pair in pairs)]
    ends = interval(entry)
    low, high = (names.numbers(end, key) for end in ends)
    pairs_ = list(zip(*(spread(end, str(key[-1]), max(len(low), len(high))) for end in (low, high)), strict=True))
    if any(least > most for least, most in pairs_):
        raise ScenarioError(f"the interval [{ends[0]}, {ends[1]}] is reversed. Write [low, high].")
    return [(float(least), float(most)) for least, most in pairs_]


def ranges(names: Names, entry: Any, key: Key, size: int | None) -> list[tuple[float, float]]:
    """The same, where a point would be a slip."""
    if not isinstance(entry, list) or (len(entry) != 2 and not any(isinstance(item, list) for item in entry)):
        interval(entry)
    return intervals(names, entry, key, size)
