"""Vectors and matrices in expressions: numpy arrays whose elements are the values of single numbers."""

from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from closedloop.arrays import Floats
from closedloop.errors import ScenarioError
from closedloop.graph import Builder
from closedloop.operations import Op

type Value = Fraction | int
"""A constant, or a node of the builder."""

type Quantity = Value | np.ndarray
"""A value, or a vector or matrix of them."""

MOST_ELEMENTS = 1_000_000
_MOST_PRODUCTS = 2_000_000


def describe(quantity: Quantity) -> str:
    shape = np.shape(quantity)  # type: ignore[arg-type]
    return f"a {'vector' if len(shape) == 1 else 'matrix'} of shape {shape}" if shape else "a number"


def as_array(quantity: Quantity | Sequence[Quantity]) -> np.ndarray:
    return np.asarray(quantity, dtype=object)


def elements(quantity: Quantity) -> list[Value]:
    return as_array(quantity).ravel().tolist()


def is_constant(quantity: Quantity) -> bool:
    return all(isinstance(element, Fraction) for element in as_array(quantity).flat)


def single(quantity: Quantity) -> Value:
    if as_array(quantity).size != 1:
        raise ScenarioError(f"one number is needed, not {describe(quantity)}. Pick an element, as in `x[0]`.")
    return as_array(quantity).item()


def flat(quantity: Quantity) -> list[Value]:
    """The elements of a number, a vector, a row or a column."""
    if as_array(quantity).squeeze().ndim > 1:
        raise ScenarioError(f"a number or a vector is needed, not {describe(quantity)}.")
    return elements(quantity)


def join(parts: Sequence[Quantity]) -> np.ndarray:
    """A list of numbers is a vector, and a list of vectors the rows of a matrix."""
    arrays = [as_array(part) for part in parts]
    if not arrays or any(array.ndim > 1 for array in arrays):
        raise ScenarioError("a vector is a list of numbers, and a matrix a list of rows. Neither can be empty.")
    if all(array.size == 1 for array in arrays) and not all(array.ndim for array in arrays):
        return as_array([array.item() for array in arrays])
    for array in arrays:
        if array.shape != arrays[0].shape:
            raise ScenarioError(f"the list has {describe(arrays[0])} and {describe(array)}. Make its rows alike.")
    _check_size(len(arrays) * arrays[0].size)
    return np.stack(arrays)


def each(function: Callable[..., Value], *arguments: Quantity) -> Quantity:
    """Element by element."""
    if not any(isinstance(argument, np.ndarray) for argument in arguments):
        return function(*arguments)
    arrays = np.broadcast_arrays(*align(*arguments))
    return as_array(list(map(function, *(array.flat for array in arrays), strict=True))).reshape(arrays[0].shape)[()]


def align(*arguments: Quantity) -> list[np.ndarray]:
    """Arrays that broadcast. A number goes with any shape, and a row or column with a vector; nothing else does."""
    arrays = [as_array(argument) for argument in arguments]
    if wide := [array for array in arrays if array.size > 1]:
        first = min(wide, key=np.ndim)
        for array in wide:
            if first.shape not in (array.shape, array.squeeze().shape):
                hint = "Write `@` for a matrix product." if array.ndim > 1 else "Make their lengths equal."
                raise ScenarioError(f"{describe(first)} and {describe(array)} do not match. {hint}")
        arrays = [array.reshape(first.shape if array.size > 1 else ()) for array in arrays]
    return arrays


def element_at(quantity: Quantity, index: tuple[int | slice, ...]) -> Quantity:
    array = np.atleast_1d(as_array(quantity))
    try:
        found = array[index]
    except IndexError, ValueError:
        raise ScenarioError(f"the index does not fit {describe(quantity)}. Count from 0.") from None
    ends = (
        (part.start or 0, part.stop or 0, size)
        for part, size in zip(index, array.shape, strict=False)
        if isinstance(part, slice)
    )
    if not np.size(found) or any(max(abs(start), abs(stop)) > size for start, stop, size in ends):
        raise ScenarioError(f"the slice is empty, or runs past the end of {describe(quantity)}. Count from 0.")
    return found


def gather(builder: Builder, values: Sequence[Value]) -> int:
    """One node with these elements."""
    parts = [builder.constant(float(value)) if isinstance(value, Fraction) else value for value in values]
    first = builder.nodes[parts[0]]
    if first.op == Op.PICK and (whole := first.arguments[0]) != Builder.INPUT and parts == scatter(builder, whole):
        return whole
    return builder.stack(parts)


def scatter(builder: Builder, vector: int) -> list[int]:
    return [builder.pick(vector, index) for index in range(builder.nodes[vector].size)]


def dense(builder: Builder, weights: Floats, vector: Sequence[Value]) -> list[int]:
    """The elements of `weights @ vector`, from one node."""
    return scatter(builder, builder.dense(gather(builder, vector), weights, np.zeros(len(weights))))


def product(builder: Builder, apply: Callable[..., Value], left: Quantity, right: Quantity) -> Quantity:
    """`left @ right`. A constant matrix times a varying vector is one node. `apply` works on single values."""
    a, b = np.atleast_1d(as_array(left)), np.atleast_1d(as_array(right))
    if a.shape[-1] != b.shape[0]:
        hint = "Write `*` to scale by a number." if 1 in (a.size, b.size) else "The inner sizes must be equal."
        raise ScenarioError(f"`@` cannot multiply {describe(left)} by {describe(right)}. {hint}")
    rows, columns = a.reshape(-1, b.shape[0]), b.reshape(b.shape[0], -1).T
    _check_size(len(rows) * len(columns))

    def each_dense(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        weights = matrix.astype(float)
        return as_array([dense(builder, weights, vector) for vector in vectors])  # type: ignore[misc]

    def dot(row: np.ndarray, column: np.ndarray) -> Value:
        total = apply(Op.MULTIPLY, row[0], column[0])
        for x, y in zip(row[1:], column[1:], strict=True):
            total = apply(Op.ADD, total, apply(Op.MULTIPLY, x, y))
        return total

    if is_constant(a) != is_constant(b):
        result = each_dense(rows, columns).T if is_constant(a) else each_dense(columns, rows)
    elif rows.size * len(columns) > (_MOST_PRODUCTS if is_constant(a) else _MOST_PRODUCTS // 20):
        raise ScenarioError(f"{describe(left)} times {describe(right)} is too much work. Write `A @ (B @ x)`.")
    else:
        result = as_array([[dot(row, column) for column in columns] for row in rows])  # type: ignore[misc]
    return result.reshape(a.shape[:-1] + b.shape[1:])[()]


def _check_size(count: int) -> None:
    if count > MOST_ELEMENTS:
        raise ScenarioError(f"a matrix has more than the limit of {MOST_ELEMENTS:,} elements. Make it smaller.")
