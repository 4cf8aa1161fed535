"""The meaning of expressions: from a syntax tree to nodes of a graph.

Constant parts are worked out in exact decimals, and then mean the nearest float64. `pi`, and each function's value
on constants, count as the decimals of their float64.
"""

import ast
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cached_property, partial, reduce
from itertools import pairwise

import numpy as np

from closedloop import vectors
from closedloop.arrays import Floats
from closedloop.errors import ScenarioError, suggest
from closedloop.graph import Builder
from closedloop.operations import ELEMENTWISE, Op
from closedloop.parse import Expression
from closedloop.periodic import unwrap_angle
from closedloop.ray import Ray, Wall
from closedloop.vectors import Quantity, Value, each, single

type Outlines = Mapping[str, Callable[[], tuple[tuple[int, ...], Sequence[Wall]]]]
"""For each named set, the way to its walls."""

_OPERATORS = {ast.Add: Op.ADD, ast.Sub: Op.SUBTRACT, ast.Mult: Op.MULTIPLY, ast.Div: Op.DIVIDE, ast.Pow: Op.POWER}
_EXACT: dict[Op, Callable[..., Fraction]] = {
    Op.NEGATE: operator.neg,
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.DIVIDE: operator.truediv,
}
_UNARY = (Op.SIN, Op.COS, Op.TAN, Op.ATAN, Op.TANH, Op.SIGMOID, Op.RELU, Op.EXP, Op.LOG, Op.SQRT, Op.ABS)
_LONGEST_FRACTION = 4096  # bits
_MOST_WORK = 5_000_000
_TRUE, _FALSE = Fraction(1), Fraction(0)


def decimal(number: float) -> Fraction:
    """The shortest decimal that rounds to `number`: what the user wrote."""
    if not math.isfinite(number):
        raise OverflowError
    return Fraction(*Decimal(repr(float(number))).as_integer_ratio())  # twice as fast as Fraction's own parser


@dataclass(frozen=True, eq=False)
class Stored:
    """A constant array from a file. Its exact decimals are slow to make, and `A @ x` does not need them."""

    numbers: Floats

    @cached_property
    def exact(self) -> Quantity:
        return np.frompyfunc(decimal, 1, 1)(self.numbers)


class Scope:
    """Names bound to values, and the compiler of expressions that use them."""

    def __init__(
        self,
        builder: Builder,
        values: Mapping[str, Quantity],
        outlines: Outlines | None = None,
        stored: Mapping[str, Stored] | None = None,
    ) -> None:
        self.builder = builder
        self._outlines = outlines or {}
        self._stored = stored or {}
        self._work = 0
        self._wraps = any(node.op == Op.TURNS for node in builder.nodes)
        self.values: dict[str, Quantity] = {"pi": decimal(math.pi), **values}
        # Each function's fewest and most arguments, and its meaning.
        self._functions: dict[str, tuple[int, float, Callable[..., Value]]] = {
            **{op.name.lower(): (1, 1, partial(self.apply, op)) for op in _UNARY},
            "atan2": (2, 2, partial(self.apply, Op.ATAN2)),
            "hypot": (2, math.inf, partial(self._fold, Op.HYPOT)),
            "min": (2, math.inf, partial(self._fold, Op.MIN)),
            "max": (2, math.inf, partial(self._fold, Op.MAX)),
            "sum": (2, math.inf, partial(self._fold, Op.ADD)),
            "clip": (3, 3, self._clip),
            "where": (3, 3, self._where),
            "argmax": (2, math.inf, self.argmax),
            "select": (2, math.inf, self.select),
        }

    def compile(self, expression: Expression) -> Value:
        with self.reading(expression):
            return single(self._quantity(expression.tree))

    def compile_any(self, expression: Expression) -> Quantity:
        """Of a number, a vector or a matrix."""
        with self.reading(expression):
            return self._quantity(expression.tree)

    @contextmanager
    def reading(self, expression: Expression) -> Iterator[None]:
        """Make errors quote the expression."""
        try:
            yield
        except ScenarioError as error:
            raise expression.error(str(error)) from None
        except OverflowError, ZeroDivisionError:
            raise expression.error("a constant part is undefined or too large. Check its numbers.") from None
        except RecursionError:
            raise expression.error("it is nested too deeply. Split it with `define`.") from None

    def node(self, value: Value) -> int:
        return self.builder.constant(float(value)) if isinstance(value, Fraction) else value

    def apply(self, op: Op, *arguments: Value) -> Value:
        self._work += 1
        if self._work > _MOST_WORK:
            raise ScenarioError(f"it takes more than the limit of {_MOST_WORK:,} operations on elements. Use less.")
        constants = [argument for argument in arguments if isinstance(argument, Fraction)]
        if len(constants) == len(arguments):
            return _constant(op, constants)
        if op == Op.POWER:
            base, exponent = arguments
            if not isinstance(exponent, Fraction):
                logarithm = self.builder.apply(Op.LOG, self.node(base))
                return self.apply(Op.EXP, self.apply(Op.MULTIPLY, exponent, logarithm))
            if float(exponent) in (0, 1):
                return base if float(exponent) else Fraction(1)
        if op in (Op.SIN, Op.COS, Op.TAN) and self._wraps:
            return self.builder.apply(op, unwrap_angle(self.builder, self.node(arguments[0])))
        if op == Op.DIVIDE and constants == [0] and isinstance(arguments[1], Fraction):
            raise ScenarioError("it divides by zero. Check its constants.")
        return self.builder.apply(op, *map(self.node, arguments))

    def _quantity(self, tree: ast.expr) -> Quantity:
        if isinstance(tree, ast.BinOp):
            chain = []
            while isinstance(tree, ast.BinOp):  # a loop, so that a long sum needs no deep recursion
                chain.append(tree)
                tree = tree.left
            if isinstance(chain[-1].op, ast.MatMult) and isinstance(tree, ast.Name) and tree.id in self._stored:
                value = self._stored_times(self._stored[tree.id], self._quantity(chain.pop().right))
            else:
                value = self._quantity(tree)
            for link in reversed(chain):
                value = self._combine(link.op, value, self._quantity(link.right))
            return value
        match tree:
            case ast.Constant(value=int(number)):
                float(number)  # raises if it is too large
                return Fraction(number)
            case ast.Constant(value=float(number)):
                return decimal(number)
            case ast.Name(id=name):
                if name in self._stored:
                    return self._stored[name].exact
                if name not in self.values and name in self._outlines:
                    raise ScenarioError(f"`{name}` is a set, not a number. Measure it with `ray({name}, x, y, angle)`.")
                if name not in self.values:
                    raise ScenarioError(f"`{name}` is not defined here. {suggest(name, [*self.values, *self._stored])}")
                return self.values[name]
            case ast.UnaryOp(op=ast.USub()):
                return each(partial(self.apply, Op.NEGATE), self._quantity(tree.operand))
            case ast.UnaryOp(op=ast.UAdd()):
                return self._quantity(tree.operand)
            case ast.List():
                return vectors.join([self._quantity(part) for part in tree.elts])
            case ast.Attribute():  # the syntax has only `.T`
                return vectors.as_array(self._quantity(tree.value)).T[()]
            case ast.Subscript():
                parts = tree.slice.elts if isinstance(tree.slice, ast.Tuple) else [tree.slice]
                return vectors.element_at(self._quantity(tree.value), tuple(map(self._index, parts)))
            case ast.Call(func=ast.Name(id="ray"), keywords=[]):
                return self._ray(tree.args)
            case ast.Call(func=ast.Name(id=name), keywords=[]):
                return self._call(name, tree.args)
            case ast.Compare() | ast.BoolOp():
                raise ScenarioError("a condition is not a number. Write `where(condition, 1, 0)`.")
            case ast.Tuple():
                raise ScenarioError("one number is needed. Write decimals with a point, and intervals as [a, b].")
        raise ScenarioError("it is not arithmetic. A product needs its `*`, as in `2*(x + 1)`.")

    def _combine(self, sign: ast.operator, left: Quantity, right: Quantity) -> Quantity:
        if isinstance(sign, ast.MatMult):
            return vectors.product(self.builder, self.apply, left, right)
        return each(partial(self.apply, _OPERATORS[type(sign)]), left, right)

    def _stored_times(self, left: Stored, right: Quantity) -> Quantity:
        if left.numbers.shape[1:] == (vectors.as_array(right).shape or (0,)) and not vectors.is_constant(right):
            return vectors.as_array(vectors.dense(self.builder, left.numbers, vectors.elements(right)))
        return vectors.product(self.builder, self.apply, left.exact, right)

    def _index(self, tree: ast.expr) -> int | slice:
        if isinstance(tree, ast.Slice):
            return slice(*(end and self._index(end) for end in (tree.lower, tree.upper, tree.step)))
        index = single(self._quantity(tree))
        if not isinstance(index, Fraction) or index.denominator != 1:
            raise ScenarioError("an index is a constant whole number. For one that varies, write `select(index, x)`.")
        return int(index)

    def _condition(self, tree: ast.expr) -> Quantity:
        if isinstance(tree, ast.BoolOp):
            parts = [self._condition(part) for part in tree.values]
            return reduce(partial(each, self._both if isinstance(tree.op, ast.And) else self._either), parts)
        if not isinstance(tree, ast.Compare):
            raise ScenarioError("`where` starts with a comparison, as in `where(x > 0, a, b)`.")
        tests = (
            each(partial(self.apply, Op.LESS if strict else Op.AT_MOST), a, b)
            for a, b, strict in self.comparisons(tree)
        )
        return reduce(partial(each, self._both), tests)

    def comparisons(self, tree: ast.Compare) -> Iterator[tuple[Quantity, Quantity, bool]]:
        """The (smaller, larger, strictly) that must all hold for a chain of comparisons to hold."""
        sides = [self._quantity(side) for side in (tree.left, *tree.comparators)]
        for sign, (left, right) in zip(tree.ops, pairwise(sides), strict=True):
            if isinstance(sign, ast.Lt | ast.LtE | ast.Eq):
                yield left, right, isinstance(sign, ast.Lt)
            if isinstance(sign, ast.Gt | ast.GtE | ast.Eq):
                yield right, left, isinstance(sign, ast.Gt)

    def _call(self, name: str, arguments: list[ast.expr]) -> Quantity:
        if name not in self._functions:
            hint = f"Write `{name}*(...)` to multiply." if name in self.values else suggest(name, self._functions)
            raise ScenarioError(f"`{name}` is not a function. {hint}")
        fewest, most, function = self._functions[name]
        values = [
            self._condition(tree) if name == "where" and not place else self._quantity(tree)
            for place, tree in enumerate(arguments)
        ]
        if most > fewest and len(values) == 1 + (name == "select") and isinstance(values[-1], np.ndarray):
            values[-1:] = vectors.elements(values[-1])  # one vector stands for a list of arguments
        elif not fewest <= len(values) <= most:
            needed = f"one vector, or {fewest} or more" if most > fewest else fewest
            raise ScenarioError(f"`{name}` takes {needed} argument(s), but has {len(values)}.")
        return each(function, *values)

    def _ray(self, arguments: list[ast.expr]) -> Value:
        if len(arguments) != 4 or not isinstance(arguments[0], ast.Name):
            raise ScenarioError("`ray` takes the name of a set, a position and an angle: `ray(room, x, y, pi/2)`.")
        if (name := arguments[0].id) not in self._outlines:
            hint = suggest(name, self._outlines) if self._outlines else "Name one in `sets`; constants cannot use it."
            raise ScenarioError(f"`{name}` is not a named set. {hint}")
        x, y, angle = (single(self._quantity(argument)) for argument in arguments[1:])
        axes, walls = self._outlines[name]()
        read = [self.builder.build([self.node(value)]).used_inputs & {*axes} for value in (x, y)]
        if read == [{axes[1]}, {axes[0]}]:
            raise ScenarioError(
                f"the position's states come in the other order in `{name}`. A box has the order of `state`, and a "
                "polygon that of its `axes`. Reorder those, or write the set as a polygon with `axes`."
            )
        ray = Ray(self.builder, walls, self.node(x), self.node(y))
        return ray.fixed(float(angle)) if isinstance(angle, Fraction) else ray.turning(angle)

    def _fold(self, op: Op, *arguments: Value) -> Value:
        return reduce(partial(self.apply, op), arguments)

    def _clip(self, value: Value, low: Value, high: Value) -> Value:
        if isinstance(low, Fraction) and isinstance(high, Fraction) and low > high:
            raise ScenarioError("the limits of `clip` are reversed. Write `clip(value, low, high)`.")
        return self.apply(Op.MIN, self.apply(Op.MAX, value, low), high)

    def _where(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        if isinstance(condition, Fraction):
            return if_true if condition else if_false
        return self.apply(Op.WHERE, if_true, if_false, condition)

    def _both(self, first: Value, second: Value) -> Value:
        return self._where(first, second, _FALSE)

    def _either(self, first: Value, second: Value) -> Value:
        return self._where(first, _TRUE, second)

    def argmax(self, best: Value, *others: Value) -> Value:
        choice: Value = Fraction(0)
        for index, score in enumerate(others, start=1):
            choice = self._where(self.apply(Op.LESS, best, score), Fraction(index), choice)
            best = self.apply(Op.MAX, best, score)
        return choice

    def select(self, index: Value, *options: Value) -> Value:
        """The option nearest to `index`; undefined where there is none."""
        if isinstance(index, Fraction) and not -0.5 <= index < len(options) - 0.5:
            raise ScenarioError(f"the index of `select` must be from 0 to {len(options) - 1}.")
        undefined = self.builder.constant(math.nan)
        result: Value = undefined
        for place, option in reversed(list(enumerate((undefined, *options)))):
            result = self._where(self.apply(Op.LESS, index, place - Fraction(1, 2)), option, result)
        return result


def _constant(op: Op, arguments: list[Fraction]) -> Fraction:
    if op in _EXACT:
        exact = _EXACT[op](*arguments)
    elif op == Op.POWER and arguments[1].denominator == 1 and abs(arguments[1]) <= 64:
        exact = arguments[0] ** int(arguments[1])
    else:
        with np.errstate(all="ignore"):
            return decimal(ELEMENTWISE[op](*(np.array([float(value)]) for value in arguments))[0])
    rounded = float(exact)  # raises if it is too large
    return exact if exact.denominator.bit_length() <= _LONGEST_FRACTION else decimal(rounded)
