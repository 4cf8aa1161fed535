"""A `torch.nn.Module`, through torch's tracing exporter."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.jit import TracerWarning  # type: ignore[attr-defined]

from closedloop.errors import ScenarioError, shorten
from verifier.read.networks import limits

_OPTIONS = {
    "dynamo": False,  # the other exporter needs onnxscript, and takes seconds
    "do_constant_folding": False,  # it would round batch normalisation into the weights
    "opset_version": 20,
    "input_names": ["input"],
    "output_names": ["output"],
}


def to_onnx(module: torch.nn.Module, inputs: int | None) -> bytes:
    """The module's function in evaluation mode, on a batch of vectors. The module is left as it was.

    The size of a vector is `inputs` or, failing that, the first that a linear layer takes and the whole module too.
    """
    limits.WEIGHTS.check(sum(weights.numel() for weights in module.parameters()))
    layers = (part.in_features for part in module.modules() if isinstance(part, torch.nn.Linear))
    failures = []
    for size in filter(None, dict.fromkeys([inputs, *layers])):
        try:
            return _trace(module, size)
        except ScenarioError:
            raise
        except Exception as error:  # the module is the user's code
            failures.append((size, error))
    if not failures:
        raise ScenarioError("it has no linear layer to show the size of its input. Give `inputs`.")
    size, failure = failures[0]
    raise ScenarioError(
        f"torch cannot export it for an input of shape (1, {size}): {shorten(failure, 300)}. Give `inputs` if that "
        "size is wrong, or export it to ONNX yourself."
    ) from failure


def _trace(module: torch.nn.Module, inputs: int) -> bytes:
    like = next((array for array in (*module.parameters(), *module.buffers()) if array.is_floating_point()), None)
    example = (torch.empty(0) if like is None else like).new_full((1, inputs), 0.5)
    stream = io.BytesIO()
    with _left_as_it_was(module), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.filterwarnings("ignore", category=TracerWarning, module=r"torch\.")  # its own checks
        torch.onnx.export(module.eval(), (example,), stream, **_OPTIONS)  # type: ignore[arg-type]
    for warning in caught:
        if issubclass(warning.category, TracerWarning) and "registered as constants" not in str(warning.message):
            raise ScenarioError(
                f"{warning.filename}:{warning.lineno} reads a tensor's value into Python, so the export would hold "
                "for one input only. Use tensor operations, such as `torch.where` for an `if`."
            )
    return stream.getvalue()


@contextmanager
def _left_as_it_was(module: torch.nn.Module) -> Iterator[None]:
    """A copy would be simpler, but a module that keeps a result with a gradient cannot be copied."""
    states = [(part, dict(vars(part)), dict(part._buffers)) for part in module.modules()]
    try:
        with torch.random.fork_rng(devices=[]):
            for part, _, buffers in states:
                part._buffers = {name: None if array is None else array.clone() for name, array in buffers.items()}
            yield
    finally:
        for part, attributes, _ in states:
            vars(part).clear()
            vars(part).update(attributes)
