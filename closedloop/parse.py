"""The syntax of expressions. They are parsed with `ast`, and never run as code."""

import ast
import re
from dataclasses import dataclass

from closedloop.errors import ScenarioError, shorten

MAX_LENGTH = 100_000
NAME = re.compile(r"[^\W\d]\w*")
_TOKEN = re.compile(
    rf"(?P<number>(?:[0-9][0-9_]*\.?|\.[0-9])[0-9_]*(?:[eE][+-]?[0-9]+)?)|(?P<name>{NAME.pattern})"
    r"|(?P<sign>\*\*|[<>=]=|\.T\b|[-+*/^(),<>@:\[\]])|(?P<other>\S)"
)
_TYPESET = str.maketrans(
    {"−": "-", "\u2013": "-", "×": "*", "·": "*", "⋅": "*", "≤": "<=", "≥": ">=", "²": "**2 ", "³": "**3 "}
)
_HINTS = {
    "=": "Write `==` to compare.",
    "&": "Write `and`.",
    "|": "Write `or`, or `abs(...)`.",
    "%": "Write a share as a number, such as 0.01 for 1%.",
    "°": "Write angles in radians, such as `30*pi/180`.",
    "!": "Write `a < b or a > b`.",
    **dict.fromkeys("\u2018\u2019\u201c\u201d", "It is a curly quote; YAML takes only plain ones."),
    ".": "Call functions by their bare names, such as `sin(x)`.",
}


@dataclass(frozen=True, eq=False)
class Expression:
    text: str
    tree: ast.expr
    names: frozenset[str]
    """The variables and constants that it reads."""

    def error(self, problem: str) -> ScenarioError:
        return ScenarioError(f"in `{shorten(self.text)}`: {problem}")


def parse(text: str) -> Expression:
    def error(problem: str) -> ScenarioError:
        return ScenarioError(f"`{shorten(text)}` is not an expression. {problem}")

    if len(text) > MAX_LENGTH:
        raise error(f"It is longer than {MAX_LENGTH:,} characters. Split it with `define`.")
    if text.count("(") != text.count(")") or text.count("[") != text.count("]"):
        raise error("Its brackets do not match. Inside [...] or {...}, quote an expression that has a comma.")

    # Python would merge names that look alike and refuse `lambda`, so it sees stand-ins.
    names: dict[str, str] = {}
    tokens: list[str] = []
    for match in _TOKEN.finditer(text.translate(_TYPESET)):
        token = match.group()
        if match.lastgroup == "other":
            raise error(f"`{token}` has no meaning in one. {_HINTS.get(token, 'Remove or replace it.')}")
        if match.lastgroup == "name" and token not in ("and", "or"):
            names[f"_{len(tokens)}"] = token
            token = f"_{len(tokens)}"
        tokens.append("**" if token == "^" else token)
    try:
        tree = ast.parse(" ".join(tokens), mode="eval").body
    except SyntaxError:
        raise error("Check the operators and brackets; a product needs its `*`, as in `2*x`.") from None
    except RecursionError, MemoryError:
        raise error("It has too many terms or brackets. Split it with `define`.") from None

    nodes = list(ast.walk(tree))
    functions = {node.func for node in nodes if isinstance(node, ast.Call)}
    for node in nodes:
        if isinstance(node, ast.Name):
            node.id = names[node.id]
    variables = (node.id for node in nodes if isinstance(node, ast.Name) and node not in functions)
    return Expression(text, tree, frozenset(variables))
