"""Stanford's `.nnet` text format: ReLU layers, with inputs that are clipped and scaled, and outputs that are scaled."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from closedloop.arrays import Floats
from verifier.read.networks import limits
from verifier.read.networks.writer import Writer


def to_onnx(content: bytes) -> bytes:
    lines = (line.strip() for line in content.decode("utf-8-sig").splitlines())
    rows = ((number, line) for number, line in enumerate(lines, 1) if line and not line.startswith("//"))
    layers, inputs, outputs = _counts(_row(rows, 4)[:3])
    sizes = _counts(_row(rows)[: layers + 1])  # some files repeat the last
    if len(sizes) != layers + 1 or (sizes[0], sizes[-1]) != (inputs, outputs):
        raise ValueError("the sizes of its layers do not agree with its first line")
    limits.WEIGHTS.check(sum(before * after for before, after in pairwise(sizes)))
    _row(rows)  # a flag that nothing uses
    low, high, means, ranges = (_row(rows) for _ in range(4))

    writer = Writer(np.float64)
    x = writer.input([inputs])
    if low.any() or high.any():  # zeros stand for none, here and below
        if not len(low) == len(high) == inputs or np.any(low > high):
            raise ValueError(f"it needs {inputs} least inputs, and {inputs} greatest ones that are no smaller")
        largest = np.finfo(np.float64).max  # stands for an infinity, which weights may not hold
        x = writer.add("Min", writer.add("Max", x, low.clip(-largest)), high.clip(None, largest))
    if is_scaled := means.any() or ranges.any():
        if not len(means) == len(ranges) == inputs + 1 or not ranges.all():
            raise ValueError(f"it needs {inputs + 1} means and ranges, the last for the outputs, and no range of 0")
        x = writer.add("Div", writer.add("Sub", x, means[:-1]), ranges[:-1])
    for layer, (before, after) in enumerate(pairwise(sizes), 1):
        weights = [_row(rows, before) for _ in range(after)]
        bias = [_row(rows, 1).item() for _ in range(after)]
        x = writer.add("Gemm", x, weights, bias, name=f"layer{layer}", transB=1)
        x = writer.add("Relu", x) if layer < layers else x
    if extra := next(rows, None):
        raise ValueError(f"line {extra[0]} comes after its last layer")
    return writer.finish({"output": writer.add("Add", writer.add("Mul", x, ranges[-1]), means[-1]) if is_scaled else x})


def _row(rows: Iterator[tuple[int, str]], count: int | None = None) -> Floats:
    number, line = next(rows, (0, ""))
    if not line:
        raise ValueError("it ends before its last layer")
    try:
        values = np.array(line.rstrip(",").split(","), np.float64)
    except ValueError:
        raise ValueError(f"line {number} is not a list of numbers with commas between them") from None
    if count not in (None, len(values)):
        raise ValueError(f"line {number} has {len(values)} numbers, and needs {count}")
    return values


def _counts(values: Floats) -> list[int]:
    if not all(value.is_integer() and value > 0 for value in values):
        raise ValueError("the sizes in its first two lines must be whole numbers above 0")
    return [int(value) for value in values]
