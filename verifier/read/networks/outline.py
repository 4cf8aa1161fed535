"""Which nodes of an ONNX graph a tensor needs, and which tensors a user may want."""

from collections.abc import Iterator
from difflib import get_close_matches

from closedloop.errors import ScenarioError, shorten
from verifier.read.networks.protos import pb

_LAYERS = ("Gemm", "MatMul", "Conv")


def true_inputs(graph: pb.GraphProto) -> list[pb.ValueInfoProto]:
    """MATLAB lists the weights among the inputs."""
    stored = {weights.name for weights in graph.initializer}
    return [value for value in graph.input if value.name not in stored]


def needed_nodes(graph: pb.GraphProto, wanted: str) -> list[pb.NodeProto]:
    """In the order of evaluation."""
    computed = [name for node in graph.node for name in node.output if name]
    names = [value.name for value in (*true_inputs(graph), *graph.initializer)] + computed
    if len(set(names)) < len(names) or not all(isinstance(name, str) for name in names):
        raise ScenarioError("its tensors' names are repeated or damaged. Export it again.")
    if wanted not in names:
        close = "".join(f"Did you mean `{name}`? " for name in get_close_matches(str(wanted)[:200], computed, n=1))
        listed = [f"`{name}` ({role})" for name, role in (landmarks(graph, layers=True)).items()]
        raise ScenarioError(f"it computes no tensor `{shorten(wanted)}`. {close}It has {', '.join(listed[:8])}.")
    needed, nodes = {wanted}, []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(filter(None, _reads(node)))
            nodes.append(node)
    return nodes[::-1]


def _reads(node: pb.NodeProto) -> Iterator[str]:
    yield from node.input
    for branch in (attribute.g for attribute in node.attribute):
        yield from (name for inner in branch.node for name in _reads(inner))
        yield from (value.name for value in branch.output)


def landmarks(graph: pb.GraphProto, layers: bool = False) -> dict[str, str]:
    """The outputs and the scores behind a choice, and perhaps each layer's result, with what each is."""
    found = {value.name: f"output {index + 1}" for index, value in enumerate(graph.output)}
    for node in reversed(graph.node):
        if node.op_type in ("ArgMax", "Softmax", "LogSoftmax") and node.input:
            found.setdefault(node.input[0], f"the scores that go into {node.op_type}")
    for node in reversed(graph.node if layers else ()):
        if node.op_type in _LAYERS and node.output:
            found.setdefault(node.output[0], "a layer")
    return found
