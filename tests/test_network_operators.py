"""Each operator against onnxruntime, in every interpreter of the graph."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import numpy_helper
from support import ROOT, scenario_of

import verifier
from verifier.learn.interpreter import TorchGraph
from verifier.read.networks.translate import OPERATORS

generator = np.random.default_rng(0)
SHAPES = {"w": (6, 4), "b": (6,), "c": (3,), "k": (4, 3, 2), "image": (2, 1, 2, 2)}
WEIGHTS = {name: generator.normal(size=shape).astype(np.float32) for name, shape in SHAPES.items()}
WEIGHTS |= {"p": np.float32([0.5, 2, 3]), "half": np.float32(0.5), "two": np.float32(2), "ends": np.float32([-3, 5])}
WEIGHTS |= {"zero": np.int64(0), "one": np.int64(1), "three": np.int64(3), "six": np.int64(6)}
LISTS = {"first": [0], "second": [1], "last": [-1], "far": [-99], "picks": [5, 0, -2], "parts": [2, 4], "rows": [2, 1]}
LISTS |= {"cube": [0, 3, 2], "square": [1, 1, 2, 3], "pads": [0, 2, 0, 1], "row": [[4, 1, 0]], "spots": [[0, 3]]}
WEIGHTS |= {name: np.int64(values) for name, values in LISTS.items()}

CUBE, SQUARE, CHOICE = "z = Reshape(x, cube)", "z = Reshape(x, square)", "i = ArgMax<axis=1, keepdims=0>(x)"
UNARY = (
    "Abs Neg Exp Sin Cos Atan Relu Tanh Sigmoid Softplus Softsign Erf Sign Identity Dropout LeakyRelu Elu Selu Celu "
    "HardSigmoid HardSwish Mish Gelu ThresholdedRelu Softmax LogSoftmax Transpose Flatten Squeeze"
)
REDUCTIONS = ("Sum", "Mean", "Max", "Min", "Prod", "SumSquare", "L1", "L2", "LogSumExp")
PROGRAMS = [
    *(f"y = {name}(x)" for name in UNARY.split()),
    *(f"z = Sigmoid(x); y = {name}(z)" for name in ("Sqrt", "Log", "Tan", "Reciprocal", "Round")),
    *(f"{CUBE}; n = Transpose<perm=[1, 0, 2]>(z); y = {name}(z, n)" for name in ("Add", "Mul")),
    *(f"y = {name}(x, b)" for name in ("Sub", "Div", "PRelu")),
    *(f"y = {name}(x, b, half)" for name in ("Sum", "Mean", "Min", "Max")),
    *(f"z = {name}(x, b); y = Where(z, x, b)" for name in ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")),
    *(f"l = Less(x, b); g = Less(half, x); z = {name}(l, g); n = Not(z); y = Cast<to=1>(n)" for name in ("And", "Or")),
    *(f"{CUBE}; y = Reduce{name}<keepdims=0>(z, second)" for name in REDUCTIONS),
    *(f"y = Reduce{name}(x)" for name in REDUCTIONS),
    *(f"{CUBE}; y = {name}<axis=1>(z)" for name in ("Softmax", "LogSoftmax", "ArgMax", "ArgMin")),
    *(f"{SQUARE}; y = Global{name}Pool(z)" for name in ("Max", "Average")),
    *(f"{SQUARE}; y = {name}Pool<kernel_shape=[2, 2]>(z)" for name in ("Max", "Average")),
    *(f'y = Pad<mode="{mode}">(x, pads, half)' for mode in ("constant", "reflect", "edge", "wrap")),
    *(f"z = Mul(b, two); n = {name}(z); y = Add(x, n)" for name in ("Floor", "Ceil", "Round")),
    "y = LeakyRelu<alpha=2.5>(x)",
    "y = Elu<alpha=3.0>(x)",
    "y = Celu<alpha=0.3>(x)",
    'y = Gelu<approximate="tanh">(x)',
    "y = Clip(x, , half)",
    "y = Clip(x, two, half)",
    "y = Pow(x, two)",
    "y = Pow(two, x)",
    "z = IsNaN(x); y = Where(z, b, x)",
    "z = Relu(x); y = ArgMin<axis=1>(z)",  # ties
    "z = Relu(x); y = ArgMin<axis=1, select_last_index=1>(z)",
    "m = ReduceLogSumExp(x); z = Sub(x, m); s = Softmax(z); y = ArgMax<axis=1>(s)",
    "m = ReduceMax(x); z = Sub(m, x); y = ArgMax<axis=1>(z)",
    f"{CHOICE}; y = Gather(w, i)",
    f"{CHOICE}; z = Sub(i, three); y = OneHot<axis=0>(z, six, ends)",
    f"{CHOICE}; z = Equal(i, three); y = CastLike(z, x)",
    "i = ArgMax<axis=1>(x); y = GatherElements<axis=1>(x, i)",
    "y = Gather<axis=1>(x, picks)",
    "y = GatherElements<axis=1>(x, row)",
    "z = Transpose(x); n = Transpose(row); y = GatherND(z, n)",
    "z = Unsqueeze(c, first); y = ScatterElements<axis=1>(x, row, z)",
    "z = Unsqueeze(half, first); y = ScatterND(x, spots, z)",
    "y = Slice(x, last, far, second, last)",
    "z, y = Split<axis=1>(x, parts)",
    "z = Concat<axis=1>(x, x); n = Concat<axis=1>(z, x); l, m, g, y = Split<axis=1, num_outputs=4>(n)",
    "y = Tile(x, rows)",
    "y = Expand(x, rows)",
    "s = Shape<start=1>(x); n = ConstantOfShape<value=float[1] {3}>(s); y = Mul(x, n)",
    "s = Size(x); n = Neg(s); f = Constant<value_int=4>(); d = Div(n, f); m = Mod(n, f); r = Range(d, m, one); "
    "y = Gather<axis=1>(x, r)",
    "z = Trilu<upper=0>(w, one); y = MatMul(x, z)",
    "y = Gemm<alpha=0.5, beta=3.0, transA=1, transB=1>(w, x, half)",
    f"{CUBE}; n = Transpose<perm=[0, 2, 1]>(z); y = MatMul(z, n)",
    f"{CUBE}; y = MatMul(c, z)",
    f"{CUBE}; y = Conv<pads=[1, 1]>(z, k)",
    f"{SQUARE}; y = Conv(z, image, ends)",
    f"{CUBE}; y = BatchNormalization<epsilon=0.1>(z, c, p, c, p)",
    f"{CUBE}; y = InstanceNormalization<epsilon=0.1>(z, c, p)",
    "y = LayerNormalization(x, b, b)",
    "y = RMSNormalization(x, b)",
    "z = Less(one, three); y = If(z)<then_branch=g() => (float[1, 6] l) {l = Neg(x)}, "
    "else_branch=h() => (float[1, 6] m) {m = Abs(x)}>",
]
UNKNOWN_TO_ONNXRUNTIME = {
    "y = Erfc(x)": torch.erfc,
    "y = Expm1(x)": torch.expm1,
    "z = Abs(x); y = Log1p(z)": lambda x: x.abs().log1p(),
    "y = Swish(x)": torch.nn.functional.silu,
}


def write_program(path, program, shape=(1, 6), weights=WEIGHTS, opset=23):
    """Statements in ONNX's own text format, from `x` to `y`."""
    body = program.replace("; ", "\n")
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}]> g (float{list(shape)} x) => (y) {{{body}}}'
    )
    used = {name for node in model.graph.node for name in node.input} & weights.keys()
    model.graph.initializer.extend(numpy_helper.from_array(weights[name], name) for name in sorted(used))
    onnx.save(model, path)
    return path


def run_onnxruntime(path, points, shape=(1, 6)):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.graph_optimization_level = 1, onnxruntime.GraphOptimizationLevel(0)
    session = onnxruntime.InferenceSession(path, options)
    return np.array([session.run(None, {"x": np.float32(point).reshape(shape)})[0].ravel() for point in points])


def assert_all_interpreters_give(network, points, expected):
    values = network(points)
    np.testing.assert_allclose(values, expected, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(TorchGraph(network.graph)(torch.tensor(points)), values, rtol=1e-9, atol=1e-12)
    lower, upper = network.bounds(points, points)
    assert np.all(lower <= values + 1e-12) and np.all(values - 1e-12 <= upper) and np.median(upper - lower) < 1e-8
    for width in (0.01, 1.0, 30.0):
        share = np.random.default_rng(1).choice([0, 0.3, 1], points.shape)
        lower, upper = network.bounds(points - share * width, points + (1 - share) * width)
        assert not np.any(lower > values + 1e-12) and not np.any(values - 1e-12 > upper)


def sample(size=6):
    return np.random.default_rng(2).normal(0, 2, (30, size)).astype(np.float32).astype(np.float64)


@pytest.mark.parametrize("program", PROGRAMS)
def test_an_operator_matches_onnxruntime(program, tmp_path):
    path = write_program(tmp_path / "net.onnx", program)
    assert_all_interpreters_give(verifier.load_network(path), sample(), run_onnxruntime(path, sample()))


@pytest.mark.parametrize(("program", "function"), UNKNOWN_TO_ONNXRUNTIME.items())
def test_an_operator_matches_torch(program, function, tmp_path):
    network = verifier.load_network(write_program(tmp_path / "net.onnx", program))
    assert_all_interpreters_give(network, sample(), function(torch.tensor(sample())))


@pytest.mark.parametrize(
    "program",
    [
        f"{CUBE}; y = Softmax(z)",
        "y = Clip<min=-0.5>(x)",
        "z = Unsqueeze<axes=[1]>(x); y = ReduceSum<axes=[2]>(z)",
        "y = Slice<starts=[1], ends=[4], axes=[1]>(x)",
        "y = Pad<pads=[0, 1, 0, 2], value=3.0>(x)",
    ],
)
def test_an_early_opset_matches_onnxruntime(program, tmp_path):
    path = write_program(tmp_path / "net.onnx", program, opset=9)
    assert_all_interpreters_give(verifier.load_network(path), sample(), run_onnxruntime(path, sample()))


def test_every_operator_is_tested_and_in_the_manual():
    programs = " ".join([*PROGRAMS, *UNKNOWN_TO_ONNXRUNTIME]).replace("<", "(")
    assert not [name for name in OPERATORS if f"= {name}(" not in programs]
    assert not OPERATORS.keys() - set(re.findall(r"\w+", (ROOT / "docs" / "networks.md").read_text()))


def test_random_windows_match_onnxruntime(tmp_path):
    generator = np.random.default_rng(3)
    for kind in ["Conv", "MaxPool", "AveragePool"] * 20:
        rank = int(generator.integers(1, 3))
        shape, kernel = (1, 2, *generator.integers(5, 8, rank).tolist()), generator.integers(2, 4, rank).tolist()
        options = {"kernel_shape": kernel, "strides": generator.integers(1, 3, rank).tolist()}
        if generator.random() < 0.3:
            options["auto_pad"] = f'"{generator.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}"'
        else:
            options["pads"] = generator.integers(0, 2, 2 * rank).tolist()
            options["dilations"] = generator.integers(1, 3, rank).tolist()
            options |= {} if kind == "Conv" else {"ceil_mode": generator.integers(2)}
        flag = int(generator.integers(2))
        options |= {"Conv": {"group": 1 + flag}, "MaxPool": {}, "AveragePool": {"count_include_pad": flag}}[kind]
        listed = ", ".join(f"{key}={value}" for key, value in options.items())
        program = f"y = {kind}<{listed}>({'x, k' if kind == 'Conv' else 'x'})"
        weights = {"k": generator.normal(size=(4, 2 - flag, *kernel)).astype(np.float32)}
        path, points = write_program(tmp_path / "net.onnx", program, shape, weights), sample(np.prod(shape))[:2]
        expected = run_onnxruntime(path, points, shape)
        np.testing.assert_allclose(verifier.load_network(path)(points), expected, atol=1e-5, err_msg=program)


def test_a_fixed_batch_is_read_for_one_sample_unless_samples_are_mixed(tmp_path):
    path = write_program(tmp_path / "net.onnx", "z = MatMul(x, w); y = Softmax(z)", (5, 6))
    expected = run_onnxruntime(path, [sample()[:5]], (5, 6)).reshape(5, 4)
    np.testing.assert_allclose(verifier.load_network(path)(sample()[:5]), expected, atol=1e-6)
    path = write_program(tmp_path / "net.onnx", "y = Softmax<axis=0>(x)", (2, 3))
    np.testing.assert_allclose(verifier.load_network(path)(sample()), run_onnxruntime(path, sample(), (2, 3)), 1e-5)


def test_constants_are_not_rounded(tmp_path):
    """In float64, 1e30 + 0.5 is 1e30."""
    weights = {"big": np.float32(1e30), "half": np.float32(0.5)}
    program = "s = Add(big, half); d = Sub(s, big); y = Add(x, d)"
    lower, upper = verifier.load_network(write_program(tmp_path / "net.onnx", program, (1, 1), weights)).bounds(0, 0)
    assert lower <= 0.5 <= upper


@pytest.mark.parametrize("kind", ["Softplus", "Softsign", "Erf", "Elu", "Gelu", "LeakyRelu", "Mish", "HardSwish"])
@pytest.mark.parametrize("method", ["polytope", "flowpipe", "grid"])
def test_the_provers_see_the_same_activation(kind, method, tmp_path):
    path = write_program(tmp_path / "net.onnx", f"y = {kind}(x)", (1, 1))
    most = run_onnxruntime(path, np.linspace(-1, 0.5, 31), (1, 1)).max()
    controller = {"controller": {"network": {"file": str(path), "outputs": ["u"]}}}
    for margin in (0.1, -0.001):
        avoid, domain = {"x": [1 + most + margin, 3]}, {"x": [-3, 3]}
        scenario = scenario_of({"x": "1 + u"}, {"x": [-1, 0.5]}, 1, extra=controller, domain=domain, avoid=avoid)
        settings = {"polytope": verifier.Polytope(cells=120), "grid": verifier.Grid(cells=600)}
        assert (verifier.verify(scenario, settings.get(method, method)).risk.upper == 0) == (margin > 0)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("y = Hardmax(x)", "operator Hardmax"),
        ("y = com.microsoft.QuickGelu(x)", "operator com.microsoft.QuickGelu"),
        ("y = pkg.torch.Linear(x)", "inline_local_functions"),
        ("z = RandomNormalLike(x); y = Add(x, z)", "RandomNormalLike.*deterministic"),
        ("y = Floor(x)", "operator Floor.*periodic"),
        ("y = Round(x)", "only a sigmoid"),
        ("y = Relu<leak=0.1>(x)", "Relu.*leak"),
        ("y = Pow(x, b)", "one constant exponent"),
        ("y = Cast<to=7>(x)", "cast"),
        (f"{CHOICE}; y = Div(i, three)", "division of integers"),
        ("z = Less(one, three); y = Dropout(x, half, z)", "training mode"),
        (f"{CUBE}; y = BatchNormalization<training_mode=1>(z, c, c, c, p)", "training mode"),
        ("y = MatMul(x, c)", r"shapes \(1, 6\) and \(3,\)"),
        (f"{CUBE}; y = MaxPool<kernel_shape=[3]>(z)", "larger than its input"),
        ("y = Neg(b)", "does not depend on the input"),
        ("z = Neg(y); y = Neg(z)", "not computed before"),
        ("n = Constant<value_ints=[9223372036854775807]>(); z = Abs(n); y = Slice(x, first, z, second)", "too large"),
    ],
)
def test_what_would_be_misread_is_refused(program, message, tmp_path):
    with pytest.raises(verifier.ScenarioError, match=message):
        verifier.load_network(write_program(tmp_path / "net.onnx", program))
