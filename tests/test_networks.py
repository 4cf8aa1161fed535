import numpy as np
import onnxruntime
import pytest
from onnx.helper import make_node
from support import CASES, needs_cases, write_model, write_random_network

import verifier

generator = np.random.default_rng(0)
W, V, B = generator.normal(size=(3, 5)), generator.normal(size=(5, 2)), generator.normal(size=5)

LAYOUTS = {
    "keras": (
        [("MatMul", "input w"), ("Add", "b 0"), ("Tanh", "1"), ("MatMul", "2 v")],
        {"w": W, "b": B, "v": V},
        ["N", 3],
    ),
    "matlab": (
        [("Sub", "input m"), ("Conv", "0 w b"), ("Sigmoid", "1"), ("Conv", "2 v"), ("Flatten", "3")],
        {"m": W[:, 0].reshape(1, 1, 1, 3), "w": W.T.reshape(5, 1, 1, 3), "b": B, "v": V.T.reshape(2, 5, 1, 1)},
        [1, 1, 1, 3],
    ),
    "scaled": (
        [("Reshape", "input s"), ("Gemm", "0 w b", {"alpha": 0.5, "beta": 2.0}), ("Div", "1 b"), ("Sub", "b 2")],
        {"s": np.array([-1, 3]), "w": W, "b": B},
        [1, 3, 1],
    ),
    "skip": (
        [("Gemm", "input w"), ("Relu", "0"), ("Add", "0 b"), ("Mul", "1 2"), ("Transpose", "v"), ("MatMul", "3 4")],
        {"w": W, "b": B, "v": V.T},
        [1, 3],
    ),
}


def write_layout(path, steps, weights, shape):
    nodes = [
        make_node(kind, inputs.split(), [str(index) if index < len(steps) - 1 else "output"], **dict(*options))
        for index, (kind, inputs, *options) in enumerate(steps)
    ]
    return write_model(path, nodes, weights, shape, dtype=np.float32)


def assert_matches_onnxruntime(path):
    network, session = verifier.load_network(path), onnxruntime.InferenceSession(path)
    (entry,) = session.get_inputs()
    shape = [size if isinstance(size, int) else 1 for size in entry.shape]
    points = generator.normal(size=(20, network.inputs)).astype(np.float32 if "float" in entry.type else np.float64)
    expected = np.array([session.run(None, {entry.name: point.reshape(shape)})[0].ravel() for point in points])
    np.testing.assert_allclose(network(points), expected, rtol=1e-4, atol=1e-4)
    lower, upper = network.bounds(points - 0.01, points + 0.01)
    assert np.all(lower <= network(points)) and np.all(network(points) <= upper)


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts_match_onnxruntime(name, tmp_path):
    assert_matches_onnxruntime(write_layout(tmp_path / "net.onnx", *LAYOUTS[name]))


@needs_cases
def test_reference_networks():
    folder = CASES / "networks"
    for path in set(folder.rglob("*.onnx")) - {folder / "acc.onnx"}:  # onnxruntime refuses that one
        assert_matches_onnxruntime(path)
    assert verifier.load_network(folder / "acc.onnx")([30, 1.4, 30, 90, 2]).item() == pytest.approx(-0.3227, abs=1e-4)
    lower, upper = verifier.load_network(folder / "pendulum.onnx").bounds([1, 0], [1.175, 0.2])
    assert -0.769 < lower.item() < -0.7655 and -0.54558 < upper.item() < -0.543  # within 1% of CROWN's width


@needs_cases
def test_reference_networks_in_other_formats():
    folder = CASES / "networks" / "formats"
    points, twin = generator.normal(size=(50, 2)), verifier.load_network(folder.parent / "pendulum.onnx")
    for suffix in ("h5", "mat", "nnet"):
        network = verifier.load_network(folder / f"pendulum.{suffix}")
        np.testing.assert_allclose(network(points), twin(points), atol=1e-4)
        lower, upper = network.bounds([1, 0], [1.175, 0.2])
        assert -0.769 < lower.item() < -0.7655 and -0.54558 < upper.item() < -0.543

    # Its ONNX twin leaves the normalisation out.
    rows = [line for line in (folder / "vcas.nnet").read_text().splitlines() if not line.startswith("//")]
    low, high, means, ranges = (np.array(row.rstrip(", ").split(","), float) for row in rows[3:7])
    points, network = generator.uniform(low, high, (50, len(low))), verifier.load_network(folder / "vcas.nnet")
    expected = verifier.load_network(folder / "vcas.onnx")((points - means[:-1]) / ranges[:-1]) * ranges[-1] + means[-1]
    np.testing.assert_allclose(network(points), expected, rtol=1e-4, atol=1e-4)
    lower, upper = network.bounds(points - 0.1, points + 0.1)
    assert np.all(lower <= network(points)) and np.all(network(points) <= upper)


def test_tensor_picks_a_value_before_an_unsupported_operator(tmp_path):
    path = write_layout(tmp_path / "net.onnx", [("MatMul", "input w"), ("Hardmax", "0")], {"w": W}, [1, 3])
    with pytest.raises(verifier.ScenarioError, match=r"operator Hardmax.*it reads `0`"):
        verifier.load_network(path)
    np.testing.assert_allclose(verifier.load_network(path, tensor="0")(np.eye(3)), W, rtol=1e-6)
    with pytest.raises(verifier.ScenarioError, match=r"no tensor `outptu`\. Did you mean `output`"):
        verifier.load_network(path, tensor="outptu")


def test_external_weights_are_read_hashed_and_saved(tmp_path):
    external = {"save_as_external_data": True, "location": "net.data", "size_threshold": 0}
    write_random_network(tmp_path / "net.onnx", [1, 8, 1], ["Relu"], generator, **external)
    (tmp_path / "loop.yaml").write_text(
        "state: [x]\nplant: {network: {file: net.onnx, outputs: [a]}, next: {x: a}}\n"
        "initial: {x: 0}\nproperty: {horizon: 2, avoid: x >= 9}\n"
    )
    scenario = verifier.load(tmp_path / "loop.yaml")
    assert scenario.hashes.keys() == {"loop.yaml", "net.onnx", "net.data"}
    verifier.verify(scenario, verifier.Simulate(runs=10)).save(tmp_path / "out", picture=False)
    (tmp_path / "net.data").unlink()
    assert verifier.load_result(tmp_path / "out").scenario.networks["plant"]([1]) == scenario.networks["plant"]([1])
    with pytest.raises(verifier.ScenarioError, match="beside it"):
        verifier.load(tmp_path / "loop.yaml")


@pytest.mark.parametrize(
    ("steps", "weights", "shape", "message"),
    [
        ([("MatMul", "input w")], {"w": W * np.nan}, [1, 3], "NaN"),
        ([("MatMul", "input w")], {"w": W}, [1, 4], "shapes"),
        ([("MatMul", "input w")], {"w": W}, [1, "n"], "fixed size"),
    ],
)
def test_networks_that_would_be_misread_are_refused(steps, weights, shape, message, tmp_path):
    with pytest.raises(verifier.ScenarioError, match=message):
        verifier.load_network(write_layout(tmp_path / "net.onnx", steps, weights, shape))


def test_queries_are_checked(tmp_path):
    network = verifier.load_network(write_layout(tmp_path / "net.onnx", *LAYOUTS["keras"]))
    for low, high, message in (
        ([0, 0], [1, 1], r"\(n, 3\)"),
        ([1, 0, 0], [0, 1, 1], "above"),
        ([np.nan] * 3, [1] * 3, "NaN"),
    ):
        with pytest.raises(verifier.ScenarioError, match=message):
            network.bounds(low, high)
    assert network.bounds(np.empty((0, 3)), np.empty((0, 3)))[0].shape == (0, 2)
