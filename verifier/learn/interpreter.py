"""The interpreter that runs a graph in torch, for gradients."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from closedloop.graph import Graph
from closedloop.operations import Op

type Bindings = Mapping[int, Tensor]
"""Tensors that stand in for the weights and offsets of DENSE nodes, by the `id` of the array."""


def _step(difference: Tensor, at_zero: float) -> Tensor:
    flat = difference.detach()
    return torch.where(flat.isnan(), flat, torch.heaviside(flat, flat.new_tensor(at_zero)))


ELEMENTWISE: dict[Op, Callable[..., Tensor]] = {
    Op.RELU: torch.relu,
    Op.NEGATE: torch.neg,
    Op.ADD: torch.add,
    Op.SUBTRACT: torch.sub,
    Op.MULTIPLY: torch.mul,
    Op.DIVIDE: torch.div,
    Op.MIN: torch.minimum,
    Op.MAX: torch.maximum,
    Op.HYPOT: torch.hypot,
    Op.ATAN2: lambda y, x: torch.atan2(y + 0.0, x + 0.0),  # the reals have no -0
    Op.LESS: lambda a, b: _step(b - a, 0.0),
    Op.AT_MOST: lambda a, b: _step(b - a, 1.0),
    Op.WHERE: lambda a, b, condition: torch.where(condition == 1, a, torch.where(condition == 0, b, torch.nan)),
    Op.TURNS: lambda x, low, high: torch.floor((x.detach() - low) / (high - low)),
    Op.POWER: lambda base, exponent: base ** float(exponent[0, 0]),
    Op.ABS: torch.abs,
    Op.SQRT: torch.sqrt,
    Op.EXP: torch.exp,
    Op.LOG: torch.log,
    Op.SIN: torch.sin,
    Op.COS: torch.cos,
    Op.TAN: torch.tan,
    Op.ATAN: torch.atan,
    Op.TANH: torch.tanh,
    Op.SIGMOID: torch.sigmoid,
    Op.SOFTPLUS: lambda x: torch.logaddexp(x, torch.zeros_like(x)),
    Op.SOFTSIGN: lambda x: torch.where(x.isinf(), x.sign(), torch.nn.functional.softsign(x)),
    Op.ERF: torch.erf,
    Op.ELU: lambda x, alpha: torch.where(x > 0, x, alpha * torch.expm1(x.clamp(max=0))),
}

_SINGULAR = {Op.DIVIDE, Op.HYPOT, Op.ATAN2, Op.POWER, Op.SQRT, Op.EXP, Op.LOG}


class TorchGraph:
    """(n, inputs) -> (n, outputs), in float64. A slope that is infinite or undefined counts as 0."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._arrays = {
            id(array): torch.tensor(array)
            for node in graph.nodes
            if node.op in (Op.CONSTANT, Op.DENSE)
            for array in (node.weights, node.offset)
        }

    def __call__(self, points: Tensor, bindings: Bindings | None = None) -> Tensor:
        arrays, values = {**self._arrays, **(bindings or {})}, [points.T]
        for node in self.graph.nodes[1:]:
            arguments = [values[index] for index in node.arguments]
            if node.op == Op.PICK:
                value = arguments[0][node.index : node.index + 1]
            elif node.op == Op.CONSTANT:
                value = arrays[id(node.offset)][:, None].expand(-1, len(points))
            elif node.op == Op.DENSE:
                value = torch.addmm(arrays[id(node.offset)][:, None], arrays[id(node.weights)], arguments[0])
            elif node.op == Op.STACK:
                value = arguments[0] if len(arguments) == 1 else torch.cat(arguments)
            else:
                value = ELEMENTWISE[node.op](*(map(_guarded, arguments) if node.op in _SINGULAR else arguments))
            values.append(value)
        return values[-1].T


def _guarded(value: Tensor) -> Tensor:
    """Otherwise the branch that `where` does not take, or a distance of 0, turns every gradient into NaN."""
    if value.requires_grad:
        value = value.view_as(value)
        value.register_hook(lambda slope: slope.nan_to_num(0.0, 0.0, 0.0))  # type: ignore[no-untyped-call]
    return value
