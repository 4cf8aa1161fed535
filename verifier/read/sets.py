"""Sets, as scenario files write them."""

import ast
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cache, partial
from itertools import count
from typing import Any

import numpy as np

from closedloop.errors import ScenarioError, shorten, suggest
from closedloop.expression import Scope
from closedloop.graph import Builder
from closedloop.operations import Op
from closedloop.periodic import Repeated
from closedloop.ray import Wall
from closedloop.sets import EVERYWHERE, NOWHERE, Box, Inequality, Intersection, Region, Timed, Union, intersect
from closedloop.vectors import Value, align
from verifier.read.document import Key
from verifier.read.names import Names
from verifier.read.schema import ScenarioFile, formula, interval
from verifier.read.states import States
from verifier.read.yaml import MAX_DEPTH, MAX_ENTRIES

_FORMS = ({"all"}, {"polygon", "axes"}, {"set", "during"})


def declare_sets(file: ScenarioFile, names: Names, states: States) -> None:
    """Make the named sets known to other sets, and their walls to `ray`."""

    @cache
    def walls(name: str) -> tuple[tuple[int, ...], list[Wall]]:
        from closedloop.outline import walls_of  # few scenarios need shapely

        reader = SetReader(names, states, no_timing="`ray` needs walls that stay. Remove `during`.")
        if file.domain is not None:
            reader = replace(reader, domain=reader.box(file.domain, ("domain",)))
        return walls_of(reader.read(name, ("sets", name)))

    for name in file.sets:
        if name == "domain":
            raise names.document.error(("sets", name), "`domain` is a set already. Choose another name.")
        names.declare(name, ("sets", name))
    names.sets = file.sets
    names.outlines = {name: partial(walls, name) for name in [*file.sets, *(["domain"] if file.domain else [])]}


@dataclass(frozen=True)
class SetReader:
    names: Names
    states: States
    scope: Scope | None = None
    """None while the loop is being read, when only boxes and polygons are needed."""
    continuous: bool = False
    horizon: Fraction = Fraction(0)
    domain: Region | None = None
    outside_window: Region = NOWHERE
    """What a timed set is at other times."""
    no_timing: str | None = None
    """Why `during` is not allowed here."""
    within: tuple[str, ...] = ()
    """The named sets that are being read."""
    reads: Iterator[int] = field(default_factory=count)

    def read(self, entry: Any, key: Key) -> Region:
        with self.names.document.at(key):
            if next(self.reads) > MAX_ENTRIES or len(self.within) > MAX_DEPTH:
                raise ScenarioError("the named sets unfold into too many members or levels. Simplify them.")
            if isinstance(entry, str):
                return self._condition(entry, key)
            if isinstance(entry, list):
                reader = self
                if self.outside_window is EVERYWHERE and not self.no_timing:
                    reason = "a timed set in a `stay` list makes the union everything at other times."
                    reader = replace(self, no_timing=f"{reason} To require every set, write `{{all: [...]}}`.")
                return Union(tuple(reader._members(entry, key)))
            if not isinstance(entry, dict) or not entry:
                raise ScenarioError(f"`{shorten(entry)}` is not a set. Write a box, an inequality or a list of sets.")
            if "robot" in entry:
                from verifier.read.robot import read_robot  # few scenarios need shapely

                return read_robot(entry, key, self.states, self.read)
            if form := next((form for form in _FORMS if form & entry.keys()), None):
                return self._form(entry, form, key)
            return self.box(entry, key)

    def named(self, name: str) -> Region:
        """A name stands for its set's text, so the rules on `during` are those of the place that uses it."""
        if name == "domain":
            return self._domain()
        if name in self.within:
            cycle = " -> ".join([*self.within[self.within.index(name) :], name])
            raise ScenarioError(f"the sets form a cycle: {cycle}. Write one of them without the others.")
        return replace(self, within=(*self.within, name)).read(self.names.sets[name], ("sets", name))

    def box(self, entry: Mapping[str, Any], key: Key) -> Region:
        for label, ends in entry.items():
            if isinstance(ends, dict) and self.states.is_named_by(label):
                message = "an interval or a number is needed. A distribution belongs in an `initial` that is one box."
                raise self.names.document.error((*key, label), message)
        return self.box_of(self.states.sides(entry, key))

    def box_of(self, sides: Mapping[int, tuple[float, float]], random: Iterable[int] = ()) -> Region:
        """On a periodic axis an interval is an arc. On a `random` one it is only what a draw is added to."""
        sides = {axis: ends for axis, ends in sides.items() if not self.states.is_whole_circle(axis, ends)}
        return self._repeated(self._intersect([Box.on(len(self.states.names), sides)], random), sides)

    def _intersect(self, members: list[Region], random: Iterable[int] = ()) -> Region:
        region = intersect(members)
        box = region.members[0] if isinstance(region, Intersection) else region  # merged boxes come first
        for axis in self.states.discrete.keys() - {*random}:
            if isinstance(box, Box) and not any(
                box.low[axis] <= x <= box.high[axis] for x in self.states.discrete[axis]
            ):
                raise ScenarioError(f"the set is empty, as it has none of the values of `{self.states.names[axis]}`.")
        return region

    def _repeated(self, region: Region, extents: Mapping[int, tuple[float, float]]) -> Region:
        for axis, (low, high) in sorted(extents.items()):
            if circle := self.states.periodic.get(axis):
                if high - low > 1.001 * circle.period or max(-low, high) > 1e7 * circle.period:
                    name = self.states.names[axis]
                    raise ScenarioError(
                        f"the set spans more than one period of `{name}`, or lies far beyond it. Move or cut it."
                    )
                region = Repeated(region, axis, circle, 0.5 * low + 0.5 * high)
        return region

    def _axis(self, label: object, key: Key) -> int:
        if len(axes := self.states.axes(str(label), key)) > 1:
            raise ScenarioError(f'`{label}` is a vector. Name one of its elements, as "{label}[0]".')
        return axes[0]

    def _domain(self) -> Region:
        if self.domain is None:
            raise ScenarioError("the set `domain` is named, but the scenario has no `domain`. Add one.")
        return self.domain

    def _members(self, entry: Any, key: Key) -> list[Region]:
        if not isinstance(entry, list) or not entry:
            raise self.names.document.error(key, "a list of one or more sets is needed. Add a set, or remove the key.")
        return [self.read(member, (*key, index)) for index, member in enumerate(entry)]

    def _form(self, entry: dict[str, Any], form: set[str], key: Key) -> Region:
        if "polygon" in entry and len(self.states.names) == 2:
            entry = {"axes": list(self.states.names), **entry}
        keys = " and ".join(f"`{name}`" for name in sorted(form, reverse=True))
        if extra := [name for name in entry if name not in form]:
            message = f"`{extra[0]}` does not belong here. Write this kind of set with {keys} alone."
            raise self.names.document.error((*key, extra[0]), message)
        if entry.keys() != form:
            raise ScenarioError(f"this kind of set needs both {keys}. Add the missing one.")
        if "all" in entry:
            return self._intersect(self._members(entry["all"], (*key, "all")))
        return self._polygon(entry, key) if "polygon" in entry else self._timed(entry, key)

    def _polygon(self, entry: dict[str, Any], key: Key) -> Region:
        from closedloop.polygon import Polygon  # few scenarios need shapely

        axes, corners = entry["axes"], entry["polygon"]
        if not isinstance(axes, list) or len(axes) != 2:
            raise ScenarioError("`axes` names two different states, such as [x, y].")
        if not isinstance(corners, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in corners):
            raise ScenarioError("`polygon` is a list of vertices, such as [[0, 0], [1, 0], [0, 1]].")
        numbers = [float(self.names.number(formula(end), (*key, "polygon"))) for pair in corners for end in pair]
        vertices = tuple(zip(numbers[::2], numbers[1::2], strict=True))
        across, up = (self._axis(axis, (*key, "axes")) for axis in axes)
        if across == up:
            raise ScenarioError("`axes` names two different states, such as [x, y].")
        polygon = Polygon(vertices, (across, up))
        spans = {axis: (min(numbers[place::2]), max(numbers[place::2])) for place, axis in enumerate(polygon.axes)}
        return self._repeated(polygon, spans)

    def _timed(self, entry: dict[str, Any], key: Key) -> Region:
        with self.names.document.at((*key, "during")):
            if self.no_timing:
                raise ScenarioError(self.no_timing)
            start, end = self.names.interval(interval(entry["during"]), (*key, "during"))
            if start < 0 or end > self.horizon:
                raise ScenarioError(f"`during` must lie within [0, {float(self.horizon):g}], the horizon. Change one.")
            if not self.continuous and (start.denominator, end.denominator) != (1, 1):
                raise ScenarioError("`during` counts steps for a `next` plant. Give whole numbers.")
        inner = replace(self, no_timing="`during` cannot lie inside another. Give each set one interval.")
        return Timed(inner.read(entry["set"], (*key, "set")), start, end, self.outside_window)

    def _condition(self, text: str, key: Key) -> Region:
        expression = self.names.parse(text, key)
        if isinstance(expression.tree, ast.Name):
            return self._name(expression.tree.id)
        if self.scope is None:
            raise ScenarioError("`ray` needs a set of polygons and boxes, not inequalities. Write it as a `polygon`.")
        with self.scope.reading(expression):
            return self._region(expression.tree, self.scope)

    def _name(self, name: str) -> Region:
        if name != "domain" and name not in self.names.sets:
            hint = suggest(name, [*self.names.sets, "domain"])
            raise ScenarioError(f"`{name}` is not a set: a set is a name, or inequalities such as `x <= 1`. {hint}")
        return self.named(name)

    def _region(self, tree: ast.expr, scope: Scope) -> Region:
        if isinstance(tree, ast.Name):
            return self._name(tree.id)
        if isinstance(tree, ast.BoolOp):
            members = [self._region(part, scope) for part in tree.values]
            return self._intersect(members) if isinstance(tree.op, ast.And) else Union(tuple(members))
        if not isinstance(tree, ast.Compare):
            raise ScenarioError("a set is `domain`, or inequalities such as `x <= 1` joined by `and` and `or`.")
        comparisons = list(scope.comparisons(tree))
        if any(strict for _, _, strict in comparisons):
            raise ScenarioError("sets are closed. Write `<=` or `>=`.")
        pairs = (pair for smaller, larger, _ in comparisons for pair in np.broadcast(*align(smaller, larger)))
        return self._intersect([self._at_most(scope, smaller, larger) for smaller, larger in pairs])

    def _at_most(self, scope: Scope, smaller: Value, larger: Value) -> Region:
        size = len(self.states.names)
        if isinstance(smaller, Fraction) and isinstance(larger, Fraction):
            raise ScenarioError("it compares two constants. Use a state in each inequality.")
        # A bound on one state is a box, whose face the methods can meet exactly.
        for side, other in ((smaller, larger), (larger, smaller)):
            if isinstance(other, Fraction) and isinstance(side, int):
                node = scope.builder.nodes[side]
                if node.op == Op.PICK and node.arguments == (Builder.INPUT,) and node.index < size:
                    ends = (-math.inf, float(other)) if other is larger else (float(other), math.inf)
                    return self.box_of({node.index: ends})
        graph = scope.builder.build([scope.node(scope.apply(Op.SUBTRACT, smaller, larger))])
        if max(graph.used_inputs, default=0) > size:
            raise ScenarioError("a set cannot depend on noise, a disturbance or a held control. Use states and `t`.")
        return Inequality(graph.with_inputs(size + 1))
