"""Gradient descent, as training and repair both do it."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


@contextmanager
def one_thread() -> Iterator[None]:
    """The tensors are too small to gain from threads, and a seed then gives one result on any number of cores."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(before)


def descend(change: Tensor, loss: Callable[[int], Tensor], steps: int, rate: float) -> Iterator[int]:
    """Adam, with a rate that falls to nothing along a cosine. Yields after each step, when gradients can be read."""
    mean, square, usual = torch.zeros_like(change), torch.zeros_like(change), math.inf
    for step in range(steps):
        change.grad = None
        loss(step).backward()  # type: ignore[no-untyped-call]
        slope = torch.zeros_like(change) if change.grad is None else change.grad.nan_to_num(0.0, 0.0, 0.0)
        # A run that passes near a fork has a huge slope, which would swamp many later steps.
        if 0 < (size := float(slope.norm())) < math.inf:
            slope *= min(1.0, 3 * usual / size)
            usual = size if usual == math.inf else 0.9 * usual + 0.1 * min(size, 3 * usual)
            mean, square = mean.lerp(slope, 0.1), square.lerp(slope**2, 0.01)
            direction = mean / (1 - 0.9 ** (step + 1)) / ((square / (1 - 0.99 ** (step + 1))).sqrt() + 1e-12)
            with torch.no_grad():
                change -= rate * min((step + 1) / 10, 0.5 + 0.5 * math.cos(math.pi * step / steps)) * direction
        yield step
