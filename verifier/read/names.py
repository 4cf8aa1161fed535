"""The names in a scenario: each defined once, in any order, and without cycles."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from fractions import Fraction
from graphlib import CycleError, TopologicalSorter
from typing import Any

from closedloop.errors import ScenarioError, shorten
from closedloop.expression import Outlines, Scope, Value
from closedloop.graph import Builder
from closedloop.network import Network
from closedloop.parse import NAME, Expression, parse
from verifier.read.document import Document, Key, dotted
from verifier.read.schema import NetworkSection

_RESERVED = {"t": "the time", "pi": "a constant", "and": "an operator", "or": "an operator"}


@dataclass(frozen=True, eq=False)
class _Definition:
    key: Key
    names: tuple[str, ...]
    needs: frozenset[str]
    compile: Callable[[Scope], list[Value]]


class Names:
    def __init__(self, document: Document) -> None:
        self.document = document
        self.declared: dict[str, Key] = {}
        self.mentioned: set[str] = set()
        self.sets: dict[str, Any] = {}
        """The named sets, as the file writes them."""
        self.outlines: Outlines = {}
        self._definitions: dict[str, _Definition] = {}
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

    def parse(self, text: str, key: Key) -> Expression:
        with self.document.at(key):
            expression = parse(text)
        self.mentioned |= expression.names
        return expression

    def define(self, name: str, text: str, key: Key) -> None:
        self.declare(name, key)
        expression = self.parse(text, key)
        self._definitions[name] = _Definition(key, (name,), expression.names, lambda scope: [scope.compile(expression)])

    def define_network(self, section: NetworkSection, network: Network, states: list[str], key: Key) -> None:
        texts = states if section.inputs is None else section.inputs
        inputs = [self.parse(text, (*key, "inputs", index)) for index, text in enumerate(texts)]
        if len(inputs) != network.inputs:
            given = f"the state has {len(inputs)}" if section.inputs is None else f"`inputs` lists {len(inputs)}"
            message = f"{section.file} has {network.inputs} inputs, but {given}. List one for each in `inputs`."
            raise self.document.error((*key, "inputs"), message)
        if len(section.outputs) != network.outputs:
            message = f"{section.file} has {network.outputs} outputs, but `outputs` names {len(section.outputs)}."
            raise self.document.error((*key, "outputs"), f"{message} Give a name to each.")

        def compile_network(scope: Scope) -> list[Value]:
            vector = scope.builder.stack([scope.node(scope.compile(expression)) for expression in inputs])
            result = scope.builder.call(network.graph, vector)
            return [scope.builder.pick(result, index) for index in range(network.outputs)]

        needs = frozenset().union(*(expression.names for expression in inputs))
        definition = _Definition((*key, "inputs"), tuple(section.outputs), needs, compile_network)
        for index, name in enumerate(section.outputs):
            self.declare(name, (*key, "outputs", index))
            self._definitions[name] = definition

    def fix_constants(self) -> None:
        """Work out the definitions so far as numbers, which `number` may then use."""
        self._constants = self.scope([], 0)
        self._definitions = {}

    def number(self, text: str, key: Key) -> Fraction:
        """The value of a constant expression."""
        expression = self.parse(text, key)
        if varying := sorted(expression.names & {"t", *self.declared} - self._constants.values.keys()):
            message = f"`{dotted(key)}` must be constant, so it cannot use `{varying[0]}`. Use numbers and `constants`."
            raise self.document.error(key, message)
        with self.document.at(key):
            value = self._constants.compile(expression)
            if not isinstance(value, Fraction):
                raise ScenarioError(f"`{shorten(text)}` is not a number. Use numbers and `constants`.")
        return value

    def interval(self, ends: tuple[str, str], key: Key) -> tuple[Fraction, Fraction]:
        low, high = (self.number(end, key) for end in ends)
        if low > high:
            raise self.document.error(key, f"the interval [{ends[0]}, {ends[1]}] is reversed. Write [low, high].")
        return low, high

    def scope(self, variables: Iterable[str], inputs: int, held: Collection[str] = ()) -> Scope:
        """Every name's value, where `variables` are the first of a graph's inputs and `held` ones are not redone."""
        builder = Builder(inputs)
        bound = {name: builder.pick(Builder.INPUT, index) for index, name in enumerate(variables)}
        scope = Scope(builder, {**self._constants.values, **bound}, self.outlines)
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
