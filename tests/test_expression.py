import numpy as np
import pytest
from support import graph_of

from closedloop.errors import ScenarioError
from closedloop.evaluate import evaluate


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x^2 + y^2", 13),
        ("-x**2", -4),
        ("2**3**2", 512),
        ("x +\n  y", 5),
        ("1e-4*x + .5 + 1_000.", 1000.5002),
        ("0.3/0.1", 3),
        ("(1 + 1e-20 - 1)*1e20", 1),
        ("cos(pi)", -1),
        ("argmax(y, x, y)", 0),
        ("select(1, x, y, z)", 3),
        ("where(1 < x <= 2 < y, 1, 0) + where(x == 3 or z > 4, 10, 0)", 11),
        ("min(z, y, x) + max(x, y, z) + hypot(1, 2, x)", 10),
        ("atan2(-0*x, -1)", np.pi),
        ("+".join(["x"] * 10_000), 20_000),
    ],
    ids=lambda value: str(value)[:30],
)
def test_values(text, expected):
    assert evaluate(graph_of(text), np.array([[2.0, 3, 5]])).item() == expected


def test_names_that_python_would_merge_or_refuse():
    graph = graph_of("ϕ - φ + lambda + e1", names=["ϕ", "φ", "lambda", "e1"])
    assert evaluate(graph, np.array([[1.0, 10, 100, 1000]])).item() == 1091


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2x", "needs its `*`"),
        ("2(x + 1)", "needs its `*`"),
        ("x(y + 1)", "to multiply"),
        ("max(x", "quote"),
        ("sine(x)", "Did you mean `sin`"),
        ("np.sin(x)", "bare names"),
        ("__import__('os')", "no meaning"),
        ("x # y", "no meaning"),
        ("x // y", "not an expression"),
        ("0,5", "with a point"),
        ("x > 0", "where"),
        ("where(x, 1, 2)", "comparison"),
        ("clip(x, 1)", "takes 3"),
        ("clip(x, 1, -1)", "reversed"),
        ("select(2, x, y)", "from 0 to 1"),
        ("x/0", "divides by zero"),
        ("x*log(0)", "undefined"),
        ("9**9**9**9", "too large"),
        ("1e999", "too large"),
        ("xx", "Did you mean `x`"),
        ("^".join(["x"] * 40_000), "too many terms"),
        ("-" * 2500 + "x", "Split it"),
    ],
    ids=lambda value: value[:30],
)
def test_errors_say_what_to_do(text, message):
    with pytest.raises(ScenarioError) as error:
        graph_of(text)
    assert message in str(error.value)
