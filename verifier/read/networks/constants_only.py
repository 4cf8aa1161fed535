"""ONNX's operators that are read for constants only, where they round nothing. Exports work out shapes with them."""

from collections.abc import Callable, Sequence

import numpy as np

from verifier.read.networks.arithmetic import Operators
from verifier.read.networks.tensors import Tensors, check_size, is_integer


def _divide(t: Tensors, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Towards 0."""
    return np.asarray((a - _remainder(t, a, b, fmod=1)) // b)


def _remainder(t: Tensors, a: np.ndarray, b: np.ndarray, *, fmod: int = 0) -> np.ndarray:
    check_size(np.broadcast_shapes(a.shape, b.shape))
    if not b.all():
        raise ValueError("it divides by 0")
    return np.asarray(np.fmod(a, b) if fmod else np.mod(a, b))


def _range(t: Tensors, start: np.ndarray, stop: np.ndarray, step: np.ndarray) -> np.ndarray:
    check_size([(stop.item() - start.item()) // step.item()])
    return np.arange(start.item(), stop.item(), step.item())


def _triangle(t: Tensors, x: np.ndarray, k: np.ndarray | int = 0, *, upper: int = 1) -> np.ndarray:
    return (np.triu if upper else np.tril)(x, np.asarray(k).item())


_FOR_INTEGERS: Operators = {"Div": _divide, "Mod": _remainder, "Range": _range}
_FOR_ANY: Operators = {
    "Floor": lambda t, x: np.asarray(np.floor(x)),
    "Ceil": lambda t, x: np.asarray(np.ceil(x)),
    "Round": lambda t, x: np.asarray(np.round(x)),
    "Trilu": _triangle,
}


def reader(kind: str, constants: Sequence[np.ndarray]) -> Callable[..., np.ndarray] | None:
    return _FOR_ANY.get(kind) or (_FOR_INTEGERS.get(kind) if all(map(is_integer, constants)) else None)
