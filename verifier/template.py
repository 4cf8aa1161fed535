"""The scenario that `verifier init` writes. Its plant is undefined, so that it cannot pass for the user's."""

import io
from pathlib import Path

from ruamel.yaml import YAML

from closedloop.errors import ScenarioError
from closedloop.network import Network
from closedloop.operations import Op
from verifier.read.network import NetworkFile
from verifier.read.networks.outline import landmarks, true_inputs
from verifier.read.networks.protos import parse_model, pb
from verifier.read.schema import MAX_NAMED

_MOST_LISTED = 6
"""More states or outputs than this make one vector."""

_TEMPLATE = """\
# A scenario for a {network}. Fill in each TODO, and rename what you like.
name: no plant yet                # TODO: a name for the results

# TODO: your plant's states. For now there is one for each of the network's inputs.
state: {state}
# periodic: {{angle: [-pi, pi]}}
# constants: {{dt: 0.05}}

controller:
  network:
    file: {file}
    # TODO: what the network was shown in training, in that order and scale. Expressions may be used: cos(angle).
{joined}\
    inputs: {inputs}
    outputs: {outputs}
{tensors}\
  # TODO: {advice}
  # define:
  #   force: {command}
  # period: 0.05                  # with a `rate` plant: how long each command is held

plant:
  # TODO: write each state's value after one step, and delete `define`. For derivatives, change `next` to `rate`.
  # `todo` is undefined on purpose: nothing can be proved about a plant that you have not written yet.
  define:
    todo: sqrt(-1 - t)
  next:
{equations}

# noise:                          # random, and added to the state at each step
#   {first}: {{std: 0.01}}
# disturbance:                    # bounded, and as bad as can be
#   {first}: [-0.01, 0.01]

initial:                          # TODO: where runs start
{initial}

# domain:                         # where the grid computes; add it if there is noise
{domain}

property:                         # TODO: what must hold: `stay`, `avoid`, `reach` or several
  horizon: 10                     # steps for `next`, time for `rate`
  stay: {{{first}: [-1, 1]}}
  # max_risk: 0.01                # with noise: the greatest chance of failure that counts as safe
"""


def scenario_template(read: NetworkFile, file: Path, tensor: str | None) -> str:
    """`file` is the network's path from the scenario's folder."""
    network, graph = read.network, parse_model(read.content).graph
    if max(network.inputs, network.outputs) > MAX_NAMED:
        raise ScenarioError(
            f"{file.name} has {network.inputs:,} inputs and {network.outputs:,} outputs, past the limit of "
            f"{MAX_NAMED:,} states or outputs. Write the scenario yourself, with `inputs` computed from fewer states."
        )
    states, outputs = _names("x", network.inputs), _names("u", network.outputs)
    is_vector = network.inputs > _MOST_LISTED
    advice, command = _advice(network, outputs[0] if network.outputs <= _MOST_LISTED else "u[0]")
    return _TEMPLATE.format(
        network=network,
        state=f"{{x: {network.inputs}}}" if is_vector else f"[{', '.join(states)}]",
        file=_quoted(file.as_posix()),
        inputs=f"[{', '.join(states)}]",
        outputs=f"[{', '.join(outputs)}]" if network.outputs <= _MOST_LISTED else f"{{u: {network.outputs}}}",
        joined=_joined_line(graph),
        tensors=_tensor_lines(graph, tensor),
        advice=advice,
        command=command,
        first=states[0],
        equations="\n".join(f"    {name}: {name} + todo" for name in states),
        initial="\n".join(f"  {name}: [-0.1, 0.1]" for name in states),
        domain="\n".join(f"#   {name}: [-1, 1]" for name in states),
    )


def _names(stem: str, count: int) -> list[str]:
    return [f"{stem}{index}" for index in range(count)] if 1 < count <= _MOST_LISTED else [stem]


def _advice(network: Network, output: str) -> tuple[str, str]:
    """What an export of this kind tends to leave out, and an expression that puts it back."""
    nodes = network.graph.nodes
    last = nodes[nodes[-1].arguments[0]]
    while last.op in (Op.PICK, Op.STACK):
        last = nodes[last.arguments[0]]
    if last.op == Op.WHERE and any(node.op == Op.LESS for node in nodes):
        return "if the output is an action's index, say what each action does.", f"select({output}, -10, 10)"
    if last.op == Op.TANH:
        return "the outputs lie in [-1, 1]. Scale them to the actions' range, as training did.", f"2*{output}"
    return "clip or scale the outputs as training did, or choose by them with `argmax`.", f"clip({output}, -2, 2)"


def _joined_line(graph: pb.GraphProto) -> str:
    names = [_quoted(value.name) for value in true_inputs(graph)]
    return f"    # The file's inputs come one after another: {', '.join(names)}.\n" if len(names) > 1 else ""


def _tensor_lines(graph: pb.GraphProto, tensor: str | None) -> str:
    """The tensor in use if it is not the default, and the others as comments."""
    (default, _), *others = landmarks(graph).items()
    lines = [] if tensor in (None, default) else [f"    tensor: {_quoted(tensor or '')}\n"]
    return "".join(lines + [f"    # tensor: {_quoted(name)}    # {role}\n" for name, role in others if name != tensor])


def _quoted(text: str) -> str:
    writer, stream = YAML(typ="safe", pure=True), io.StringIO()
    writer.default_style, writer.width = '"', 1 << 30  # type: ignore[assignment]
    writer.dump(text, stream)
    return stream.getvalue().strip()
