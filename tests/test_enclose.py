import itertools
import zlib
from functools import partial

import numpy as np
import pytest
from exact import FUNCTIONS, exact, mp
from hypothesis import given, settings
from hypothesis import strategies as st
from support import write_random_network

import verifier
from closedloop.enclose import enclose
from closedloop.evaluate import evaluate
from closedloop.expression import Scope
from closedloop.graph import Builder
from closedloop.operations import ELEMENTWISE, Op
from closedloop.parse import parse

# Operations that networks and periodic states use, but expressions do not offer.
FUNCTIONS.update(
    softplus=lambda x: mp.log1p(mp.exp(x)),
    softsign=lambda x: x / (1 + abs(x)),
    erf=mp.erf,
    elu=lambda x, alpha: x if x > 0 else alpha * mp.expm1(x),
    turns=lambda x, low, high: mp.floor((x - low) / (high - low)),
)
ACTIVATIONS = ["softplus(x)", "softsign(x)", "erf(x)", *(f"elu(x, {alpha})" for alpha in (1, 1.75, 0.25, -0.5))]


def graph_of(*texts):
    builder = Builder(3)
    scope = Scope(builder, {name: builder.pick(Builder.INPUT, index) for index, name in enumerate("xyz")})
    for op in (Op.SOFTPLUS, Op.SOFTSIGN, Op.ERF, Op.ELU, Op.TURNS):
        scope._functions[op.name.lower()] = (1, 3, partial(scope.apply, op))
    return builder.build([scope.node(scope.compile(parse(text))) for text in texts])


UNARY = ["sin", "cos", "tan", "atan", "tanh", "sigmoid", "relu", "exp", "log", "sqrt", "abs"]
OPERATIONS = [
    *(f"{name}(x)" for name in UNARY),
    *(f"x**{power}" for power in (2, 3, 4, 7, -1, -2, 0.5, 1.5, -0.25)),
    *(f"{name}(x, y)" for name in ("min", "max", "hypot", "atan2")),
    *("-x", "x + y", "x - y", "x*y", "x*x", "x/y", "x/3", "2**x", "clip(x, -1, 0.5)", "clip(x, y, z)"),
    *("where(x < y, z, x)", "where(x >= 0 and y <= 1 or z == 0, x, -y)", "where(-1 < x <= 1, x*y, 2)"),
    *("argmax(x, y, z)", "select(argmax(x, y), z, x*y)", "turns(x, -1, 2)", *ACTIVATIONS),
]


def random_boxes(generator, count):
    centre = generator.normal(size=(count, 3)) * generator.choice([1e-8, 0.1, 1, 3, 30], (count, 1))
    radius = generator.random((count, 3)) * generator.choice([0, 1e-14, 1e-7, 0.01, 0.3, 2, 9], (count, 1))
    low, high = centre - radius, centre + radius
    low[::7], high[::7] = np.floor(low[::7]), np.ceil(high[::7])  # ends on 0, where the functions break
    return low, high


def assert_contains(text, low, high, generator, inner=4):
    lower, upper = enclose(graph_of(text), low, high)
    for a, b, (least,), (most,) in zip(low, high, lower, upper, strict=True):
        shares = np.vstack([generator.integers(0, 2, (3, 3)), generator.random((inner, 3))])
        for point in [*np.clip(a * (1 - shares) + b * shares, a, b), np.clip(0, a, b)]:
            value = exact(text, point)
            if value is None:
                assert (least, most) == (-np.inf, np.inf), (text, point)
            else:
                assert least <= value <= most, (text, a, b, point)


def test_every_operation_is_listed():
    assert {node.op for text in OPERATIONS for node in graph_of(text).nodes} >= ELEMENTWISE.keys()


@pytest.mark.parametrize("text", OPERATIONS)
def test_an_operation_evaluates_to_its_exact_value(text):
    points = np.random.default_rng(0).normal(size=(50, 3))
    expected = [np.nan if (value := exact(text, point)) is None else float(value) for point in points]
    np.testing.assert_allclose(evaluate(graph_of(text), points)[:, 0], expected, rtol=1e-13)


@pytest.mark.parametrize("text", OPERATIONS)
def test_an_enclosure_holds_the_exact_values(text):
    generator = np.random.default_rng(zlib.crc32(text.encode()))
    assert_contains(text, *random_boxes(generator, 150), generator)


@pytest.mark.parametrize("text", OPERATIONS)
def test_the_linear_form_holds_too(text):
    """Subtracting the best plane leaves only the relaxation's own error, which the interval cannot hide."""
    generator = np.random.default_rng(zlib.crc32(text.encode()))
    shares = np.vstack([list(itertools.product((0, 1), repeat=3)), generator.random((500, 3))])
    for low, high in zip(*random_boxes(generator, 60), strict=True):
        points = np.clip(low + shares * (high - low), low, high)
        values = evaluate(graph_of(text), points)[:, 0]
        if np.all(np.abs(values) < 1e12) and np.all(high - low > 1e-4):
            a, b, c, _ = np.linalg.lstsq(np.c_[points, np.ones(len(points))], values)[0]
            graph = graph_of(f"({text}) - ({a}*x + {b}*y + {c}*z)")
            (lower,), (upper,) = enclose(graph, low[None], high[None])
            residuals = evaluate(graph, points)
            assert lower <= residuals.min() and residuals.max() <= upper


@pytest.mark.parametrize("text", [f"{name}(x)" for name in UNARY] + ["x**2", "x**3", "x**-1", "x**1.5", *ACTIVATIONS])
@pytest.mark.parametrize("ends", [(0.3, 0.31), (0.1, 1.4), (-1.2, 0.7), (-1.5, -0.2)])
def test_curves_are_tight(text, ends):
    points = np.linspace([ends[0], 0, 0], [ends[1], 0, 0], 2001)
    values = evaluate(graph_of(text), points)[:, 0]
    defined = np.isfinite(values).all() and not (text == "x**-1" and ends[0] < 0 < ends[1])
    secant = (values[-1] - values[0]) / (ends[1] - ends[0]) if defined else 0
    graph = graph_of(text, f"{text} - {secant}*x")
    (lower,), (upper,) = enclose(graph, points[:1], points[-1:])
    truth = np.ptp(evaluate(graph, points), axis=0) if defined else np.inf
    assert np.all(upper - lower <= 1.05 * truth + 1e-12)


@pytest.mark.parametrize("text", ["x*y", "x/y", "hypot(x, y)", "atan2(x, y)", "x**y", "sin(x*y)/(1 + z*z)"])
def test_smooth_operations_converge_at_second_order(text):
    centre = np.array([[0.7, 1.3, 0.4]])
    steps = 1e-6 * np.eye(3)
    gradient = (evaluate(graph_of(text), centre + steps) - evaluate(graph_of(text), centre - steps))[:, 0] / 2e-6
    graph = graph_of(f"{text} - ({gradient[0]}*x + {gradient[1]}*y + {gradient[2]}*z)")
    for radius in (1e-2, 1e-3):
        lower, upper = enclose(graph, centre - radius, centre + radius)
        assert upper - lower < 12 * radius**2


expressions = st.recursive(
    st.sampled_from(["x", "y", "z", "x", "y", "(x + 0.5)", "(3*y)"]),
    lambda parts: st.one_of(
        st.builds("{}({})".format, st.sampled_from(["sin", "cos", "atan", "tanh", "sigmoid", "relu", "abs"]), parts),
        st.builds("({} {} {})".format, parts, st.sampled_from("+-*/"), parts),
        st.builds("{}({}, {})".format, st.sampled_from(["min", "max", "hypot", "atan2"]), parts, parts),
        st.builds("({}**2)".format, parts),
        st.builds("where({} <= 0.25, {}, {})".format, parts, parts, parts),
    ),
    max_leaves=12,
)


@settings(max_examples=250)
@given(expressions, st.integers(0, 2**32))
def test_random_expressions_are_enclosed(text, seed):
    generator = np.random.default_rng(seed)
    low, high = random_boxes(generator, 12)
    lower, upper = enclose(graph_of(text), low, high)
    for share in np.vstack([generator.integers(0, 2, (2, 3)), generator.random((3, 3))]):
        for point, (least,), (most,) in zip(np.clip(low + share * (high - low), low, high), lower, upper, strict=True):
            value = exact(text, point)
            assert value is None or least <= value <= most


@pytest.mark.parametrize(
    "text",
    [
        "(x + 1e16) - 1e16",
        "1e-30/(1e150*x)*1e180",
        "(x*1e-170)*1e-170*1e170*1e170",
        "exp(800*x) / exp(799*x)",
        "tanh(x*1e308*4) - x",
    ],
)
def test_cancellation_underflow_and_overflow_are_covered(text):
    generator = np.random.default_rng(3)
    low = generator.uniform(0.5, 1.5, (20, 3))
    assert_contains(text, low, low + generator.choice([0, 0.1], (20, 1)), generator)


@pytest.mark.parametrize(
    "text",
    [
        "clip(sqrt(x), 0, 1)",
        "max(0, log(x))",
        "tanh(1/x)",
        "0*sqrt(x)",
        "where(sqrt(x) < 9, 1, 1)",
        "select(9*x, 1, 1)",
        "relu(tan(2*x))",
    ],
)
def test_an_undefined_value_cannot_be_clipped_away(text):
    lower, upper = enclose(graph_of(text), -np.ones((1, 3)), np.ones((1, 3)))
    assert (lower.item(), upper.item()) == (-np.inf, np.inf)


@pytest.mark.parametrize(
    ("text", "low", "high", "expected"),
    [
        ("where(x > 0 and log(x) < 9, sqrt(x), 7)", -2, 0, (7, 7)),
        ("sqrt(x*x + 0.5*y**2)", 0, 0, (0, 0)),
        ("x - x + y", -1, 1, (-1, 1)),
        ("x**2 + y**2", 3, np.inf, (18, np.inf)),
        ("tanh(x) + relu(y)", -np.inf, np.inf, (-1, np.inf)),
        ("softsign(x) + erf(y)", -np.inf, np.inf, (-2, 2)),
        ("softplus(x) + elu(y, 2)", -np.inf, np.inf, (-2, np.inf)),
        ("sin(x)", 1e20, 1e20, (-1, 1)),
    ],
)
def test_known_ranges(text, low, high, expected):
    lower, upper = enclose(graph_of(text), np.full((1, 3), float(low)), np.full((1, 3), float(high)))
    assert (lower.item(), upper.item()) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("seed", range(25))
def test_random_networks_are_enclosed_and_no_looser_than_intervals(seed, tmp_path):
    generator = np.random.default_rng(seed)
    sizes = generator.integers(1, 40, generator.integers(2, 6)).tolist()
    activations = generator.choice(["Relu", "Tanh", "Sigmoid"], len(sizes) - 2).tolist()
    layers = write_random_network(tmp_path / "net.onnx", sizes, activations, generator, scale=generator.choice([1, 4]))
    network = verifier.load_network(tmp_path / "net.onnx")
    low = generator.normal(size=(150, sizes[0]))
    high = low + generator.random(low.shape) * generator.choice([0, 1e-3, 0.1, 3], (150, 1))
    lower, upper = network.bounds(low, high)

    functions = {
        "Relu": lambda x: np.maximum(x, 0),
        "Tanh": np.tanh,
        "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
        None: np.array,
    }
    shares = generator.random((40, *low.shape))
    shares[::2] = shares[::2].round()
    values, least, most = np.clip(low + shares * (high - low), low, high).astype(np.longdouble), low, high
    for weights, bias, activation in layers:
        values = functions[activation](values @ weights.T + bias)
        middle, half = (least + most) / 2 @ weights.T + bias, (most - least) / 2 @ np.abs(weights).T
        least, most = functions[activation](middle - half), functions[activation](middle + half)
    assert np.all(lower <= values) and np.all(values <= upper)
    assert np.all(lower >= least - 1e-8) and np.all(upper <= most + 1e-8)
    np.testing.assert_allclose(network.bounds(low[77], high[77]), (lower[77:78], upper[77:78]), atol=1e-9)
