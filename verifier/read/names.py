"""The names in a scenario: each defined once, in any order, and without cycles."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from graphlib import CycleError, TopologicalSorter
from typing import Any

from closedloop import vectors
from closedloop.arrays import Floats
from closedloop.errors import ScenarioError, shorten
from closedloop.expression import Outlines, Scope, Stored
from closedloop.graph import Builder
from closedloop.network import Network
from closedloop.parse import NAME, Expression, parse
from closedloop.periodic import Circle
from closedloop.vectors import Quantity
from verifier.read.document import Document, Key, dotted
from verifier.read.schema import NetworkSection

_RESERVED = {"t": "the time", "pi": "a constant", "and": "an operator", "or": "an operator"}

type Parsed = Expression | list[Parsed]


@dataclass(frozen=True, eq=False)
class _Definition:
    key: Key
    names: tuple[str, ...]
    needs: frozenset[str]
    compile: Callable[[Scope], list[Quantity]]


class Names:
    def __init__(self, document: Document) -> None:
        self.document = document
        self.declared: dict[str, Key] = {}
        self.mentioned: set[str] = set()
        self.elements: dict[str, list[str]] = {}
        """For each input of the loop, the names of its elements: `x[0]`, `x[1]`, ..., or just its own."""
        self.circles: dict[str, Circle] = {}
        self.sets: dict[str, Any] = {}
        """The named sets, as the file writes them."""
        self.outlines: Outlines = {}
        self._definitions: dict[str, _Definition] = {}
        self._stored: dict[str, Stored] = {}
        self._constants = Scope(Builder(0), {})

    def declare(self, name: str, key: Key) -> None:
        if not NAME.fullmatch(name):
            problem = f"`{shorten(name)}` is not a name. Use letters, digits and `_`, and start with a letter."
        elif name in _RESERVED:
            problem = f"`{name}` is {_RESERVED[name]}, and cannot be defined. Choose another name."
        elif name in self.declared:
            first = self.declared[name]
            problem = f"`{name}` is defined twice: also in `{first[0]}` ({self.document.place(first)}). Rename one."
        else:
            self.declared[name] = key
            return
        raise self.document.error(key, problem)

    def declare_input(self, name: str, size: int, key: Key) -> list[str]:
        self.declare(name, key)
        self.elements[name] = [f"{name}[{index}]" for index in range(size)] if size > 1 else [name]
        return self.elements[name]

    def parse(self, text: str, key: Key) -> Expression:
        with self.document.at(key):
            expression = parse(text)
        self.mentioned |= expression.names
        return expression

    def parse_all(self, texts: Any, key: Key) -> Parsed:
        """An expression, or lists of them."""
        if isinstance(texts, list):
            return [self.parse_all(text, (*key, index)) for index, text in enumerate(texts)]
        return self.parse(texts, key)

    def compile(self, scope: Scope, texts: Any, key: Key) -> Quantity:
        with self.document.at(key):
            return _compile(scope, self.parse_all(texts, key))

    def define(self, name: str, texts: Any, key: Key) -> None:
        self.declare(name, key)
        parsed = self.parse_all(texts, key)
        self._definitions[name] = _Definition(key, (name,), _needs(parsed), lambda scope: [_compile(scope, parsed)])

    def define_array(self, name: str, array: Floats, key: Key) -> None:
        self.declare(name, key)
        self._stored[name] = Stored(array)

    def define_network(self, section: NetworkSection, network: Network, states: list[str], key: Key) -> None:
        texts = states if section.inputs is None else section.inputs
        parsed = [self.parse_all(text, (*key, "inputs", index)) for index, text in enumerate(_listed(texts))]
        outputs = [(section.outputs, network.outputs)] if isinstance(section.outputs, str) else section.outputs
        sizes = [size for _, size in outputs]
        if sum(sizes) != network.outputs:
            raise self.document.error(
                (*key, "outputs"),
                f"{section.file} has {network.outputs} outputs, but `outputs` names {sum(sizes)}. "
                f"Give a name to each, or write `outputs: {outputs[0][0]}` for one vector.",
            )

        def compile_network(scope: Scope) -> list[Quantity]:
            inputs = [value for part in parsed for value in vectors.flat(_compile(scope, part))]
            if len(inputs) != network.inputs:
                given = f"the state has {len(inputs)}" if section.inputs is None else f"`inputs` lists {len(inputs)}"
                raise ScenarioError(
                    f"{section.file} has {network.inputs} inputs, but {given}. List one for each in `inputs`."
                )
            result = scope.builder.call(network.graph, vectors.gather(scope.builder, inputs))
            values = iter(vectors.scatter(scope.builder, result))
            return [_shaped([next(values) for _ in range(size)]) for size in sizes]

        definition = _Definition((*key, "inputs"), tuple(name for name, _ in outputs), _needs(parsed), compile_network)
        for index, name in enumerate(definition.names):
            self.declare(name, (*key, "outputs", index))
            self._definitions[name] = definition

    def fix_constants(self) -> None:
        """Work out the definitions so far as numbers, which `constant` may then use."""
        self._constants = self.scope([])
        self._definitions = {}

    def constant(self, texts: Any, key: Key) -> Quantity:
        """The value of a constant expression, or of lists of them."""
        parsed = self.parse_all(texts, key)
        if varying := sorted(_needs(parsed) & {"t", *self.declared} - {*self._constants.values, *self._stored}):
            message = f"`{dotted(key)}` must be constant, so it cannot use `{varying[0]}`. Use numbers and `constants`."
            raise self.document.error(key, message)
        with self.document.at(key):
            if not vectors.is_constant(value := _compile(self._constants, parsed)):
                raise ScenarioError(f"`{shorten(texts)}` is not a number. Use numbers and `constants`.")
        return value

    def number(self, text: str, key: Key) -> Fraction:
        with self.document.at(key):
            return Fraction(vectors.single(self.constant(text, key)))

    def numbers(self, texts: Any, key: Key) -> list[Fraction]:
        """Of a constant number or vector."""
        with self.document.at(key):
            return list(map(Fraction, vectors.flat(self.constant(texts, key))))

    def interval(self, ends: tuple[str, str], key: Key) -> tuple[Fraction, Fraction]:
        low, high = (self.number(end, key) for end in ends)
        if low > high:
            raise self.document.error(key, f"the interval [{ends[0]}, {ends[1]}] is reversed. Write [low, high].")
        return low, high

    def scope(self, variables: Sequence[str], held: Mapping[str, Quantity] | None = None, spare: int = 0) -> Scope:
        """Every name's value. A graph's inputs are `variables`, the elements of the `held` values, and `spare` more."""
        held = held or {}
        builder = Builder(len(variables) + sum(vectors.as_array(value).size for value in held.values()) + spare)
        inputs = iter(vectors.scatter(builder, Builder.INPUT))
        picks = dict(zip(variables, inputs, strict=False))
        picks.update((name, circle.wrap_node(builder, picks[name])) for name, circle in self.circles.items())
        bound: dict[str, Quantity] = {
            name: _shaped([picks[part] for part in parts]) for name, parts in self.elements.items()
        }
        bound.update((name, vectors.each(lambda _: next(inputs), value)) for name, value in held.items())
        time = {"t": picks["t"]} if variables else {}
        scope = Scope(builder, {**self._constants.values, **bound, **time}, self.outlines, self._stored)
        for definition in self._in_order():
            if definition.names[0] not in held:
                with self.document.at(definition.key):
                    scope.values.update(zip(definition.names, definition.compile(scope), strict=True))
        return scope

    def _in_order(self) -> list[_Definition]:
        definitions = self._definitions
        needs = {name: sorted(definition.needs & definitions.keys()) for name, definition in definitions.items()}
        try:
            return list(dict.fromkeys(definitions[name] for name in TopologicalSorter(needs).static_order()))
        except CycleError as error:
            cycle = error.args[1][::-1]
            message = f"the definitions form a cycle: {' -> '.join(cycle)}. Define one of them without the others."
            raise self.document.error(definitions[cycle[0]].key, message) from None


def _listed(texts: Any) -> Iterable[Any]:
    return texts if isinstance(texts, list) else [texts]


def _shaped(values: list[int]) -> Quantity:
    return vectors.as_array(values) if len(values) > 1 else values[0]


def _needs(parsed: Parsed) -> frozenset[str]:
    return frozenset().union(*map(_needs, parsed)) if isinstance(parsed, list) else parsed.names


def _compile(scope: Scope, parsed: Parsed) -> Quantity:
    if isinstance(parsed, list):
        return vectors.join([_compile(scope, part) for part in parsed])
    return scope.compile_any(parsed)
