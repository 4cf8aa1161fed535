"""A polytope result's transition graph, in the formats of other tools."""

import json
import os
import shutil
import tempfile
import uuid
from pathlib import Path

from abstraction.polytope.moves import IntervalMdp
from closedloop.errors import ScenarioError
from verifier.polytope import PolytopeResult
from verifier.result import Result

_EDGE = '<edge source="{}" target="{}"><data key="lower">{lower!r}</data><data key="upper">{upper!r}</data></edge>\n'


def export(result: Result, path: str | os.PathLike[str]) -> None:
    """Write the file whole or not at all, in the format that its suffix names."""
    file = Path(path)
    if not isinstance(result, PolytopeResult):
        raise ScenarioError(f"the {result.method.name} method makes no transition graph. Use `--method polytope`.")
    if not (write := {".graphml": _write_graphml, ".drn": _write_drn}.get(file.suffix.lower())):
        raise ScenarioError(f"cannot tell the format of {file}. End its name with `.graphml` or `.drn`.")
    draft = file.with_name(f".export-{uuid.uuid4().hex}")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()
        try:
            write(result, draft)
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ScenarioError(f"cannot write {file}: {error.strerror}. Choose another file.") from None


def _write_graphml(result: PolytopeResult, path: Path) -> None:
    import networkx as nx  # slow to import

    graph = result.graph
    outline = nx.create_empty_copy(graph)
    for node, vertices in nx.get_node_attributes(outline, "vertices").items():  # GraphML has no lists
        outline.nodes[node]["vertices"] = json.dumps(vertices.tolist())
    # networkx builds a whole XML tree, which is too slow for a million edges. So it writes the nodes alone.
    head, tail = "\n".join(nx.generate_graphml(outline)).rsplit("</graph>", 1)
    keys = (f'<key id="{side}" for="edge" attr.name="{side}" attr.type="double" />\n' for side in ("lower", "upper"))
    with path.open("w", encoding="utf-8") as file:
        file.write(head.replace("<graph ", "".join(keys) + "<graph ", 1))
        file.writelines(_EDGE.format(source, target, **caps) for source, target, caps in graph.edges(data=True))
        file.write(f"</graph>{tail}\n")


def _write_drn(result: PolytopeResult, path: Path) -> None:
    model, states, choices = IntervalMdp(result.model), 0, 0
    # The header has the counts, which are known only at the end.
    with tempfile.TemporaryFile("w+", encoding="utf-8", dir=path.parent) as body:
        for labels, actions in model.states():
            body.write(" ".join(["state", str(states), *labels]) + "\n")
            for number, action in enumerate(actions):
                body.write(f"\taction {number}\n")
                body.writelines(f"\t\t{state} : [{lower!r}, {upper!r}]\n" for state, lower, upper in action)
            states, choices = states + 1, choices + len(actions)
        body.seek(0)
        with path.open("w", encoding="utf-8") as file:
            file.write(f"// The upper bound on the risk is {model.formula}\n")
            file.write("@type: MDP\n@value_type: double-interval\n@parameters\n\n@reward_models\n\n")
            file.write(f"@nr_states\n{states}\n@nr_choices\n{choices}\n@model\n")
            shutil.copyfileobj(body, file)
