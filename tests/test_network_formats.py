"""Real exports, the formats besides ONNX, and torch modules."""

import io
import pickle
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import pytest
import scipy.io
import torch
from support import ROOT, scenario_of
from torch import nn

import verifier
from verifier.read.networks import apart

EXPORTS = ROOT / "tests" / "exports"
generator = np.random.default_rng(0)
W, V, B, C = (generator.normal(size=shape) for shape in ((4, 2), (1, 4), 4, 1))
POINTS = generator.normal(0, 3, (50, 2))


def nnet_text(low="-1,-2,", high="3,2,", means="1,0.5,7,", ranges="2,4,10,"):
    rows = [",".join(map(repr, row)) + "," for part in (W, B[:, None], V, C[:, None]) for row in part.tolist()]
    return "\n".join(["// A comment", "2,2,1,4,", "2,4,1,", "0,", low, high, means, ranges, *rows]) + "\n"


def mat_bytes(names=("tansig", "purelin"), compress=False):
    cells = {key: np.empty(2, object) for key in ("W", "b")}
    cells["W"][:], cells["b"][:] = [W, V], [B[:, None], C[:, None]]
    scipy.io.savemat(stream := io.BytesIO(), {**cells, "act_fcns": list(names)}, do_compression=compress)
    return stream.getvalue()


def load_bytes(path, content, **options):
    path.write_bytes(content)
    return verifier.load_network(path, **options)


@pytest.mark.parametrize("name", ["keras2.h5", "keras2.keras", "keras3.h5", "keras3.keras", "keras3.onnx"])
def test_keras_files_give_keras_outputs(name):
    truth = np.load((EXPORTS / name).with_suffix(".npz"))
    tensor = "output2" if name == "keras3.h5" else None
    network = verifier.load_network(EXPORTS / name, tensor)
    np.testing.assert_allclose(network(truth["points"]), truth[tensor or "output"], atol=2e-5)


@pytest.mark.parametrize("exporter", ["traced", "dynamo"])
@pytest.mark.parametrize(("name", "scale"), [("ppo", 1), ("sac", 2), ("dqn", 1)])
def test_stable_baselines_exports_give_the_policys_actions(name, scale, exporter):
    truth = np.load(EXPORTS / f"{name}.npz")
    points, actions = truth["points"], truth["output"].reshape(-1, 1)
    network = verifier.load_network(EXPORTS / f"{name}-{exporter}.onnx")
    assert len(np.unique(actions)) > 1
    np.testing.assert_allclose(scale * network(points), actions, atol=1e-5)
    lower, upper = network.bounds(points - 1e-4, points + 1e-4)
    assert np.all(scale * lower <= actions + 1e-5) and np.all(actions - 1e-5 <= scale * upper)
    assert np.median(upper - lower) < 1e-3


def test_nnet_clips_and_scales(tmp_path):
    network = load_bytes(tmp_path / "net.NNET", nnet_text().replace("\n", "\r\n").encode("utf-8-sig"))
    scaled = (POINTS.clip([-1, -2], [3, 2]) - [1, 0.5]) / [2, 4]
    np.testing.assert_allclose(network(POINTS), 10 * (np.maximum(scaled @ W.T + B, 0) @ V.T + C) + 7)
    plain = load_bytes(tmp_path / "net.nnet", nnet_text(*["0"] * 4).encode())
    np.testing.assert_allclose(plain(POINTS), np.maximum(POINTS @ W.T + B, 0) @ V.T + C)


def test_mat_files(tmp_path):
    network = load_bytes(tmp_path / "net.mat", mat_bytes(["logsig", "satlins"], compress=True))
    np.testing.assert_allclose(network(POINTS), (1 / (1 + np.exp(-POINTS @ W.T - B)) @ V.T + C).clip(-1, 1))


def keras_with(old, new):
    with h5py.File(stream := io.BytesIO((EXPORTS / "keras3.h5").read_bytes()), "r+") as file:
        file.attrs["model_config"] = file.attrs["model_config"].replace(old, new)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("net.nnet", lambda: nnet_text(ranges="2,0,10,").encode(), "no range of 0"),
        ("net.nnet", lambda: nnet_text(low="4,0,").encode(), "no smaller"),
        ("net.nnet", lambda: nnet_text().encode() + b"1,\n", "line 19 comes after"),
        ("net.nnet", lambda: b"".join(nnet_text().encode().splitlines(True)[:-1]), "ends before"),
        ("net.mat", lambda: mat_bytes(["radbas", "purelin"]), "activation `radbas`"),
        ("net.mat", lambda: b"MATLAB 7.3 MAT-file", "-v7"),
        ("net.h5", lambda: keras_with('"Dropout"', '"Lambda"'), "layer Lambda"),
        ("net.h5", lambda: b"not HDF5", r"not a \.h5 network"),
        ("net.onnx", lambda: b"", "no ONNX graph"),
        ("net.onnx", lambda: b"PK\x03\x04 a zip file", "not an ONNX"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(name, content, message, tmp_path, monkeypatch):
    monkeypatch.setattr(apart, "to_onnx", apart.convert)  # saves a process each
    with pytest.raises(verifier.ScenarioError, match=f"{name}.*{message}"):
        load_bytes(tmp_path / name, content())


class LeavesAMark:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("suffix", [".pt", ".pth", ".zip", ".PKL", ".onnx"])
def test_nothing_is_unpickled(suffix, tmp_path):
    with zipfile.ZipFile(path := tmp_path / f"policy{suffix}", "w") as archive:
        archive.writestr("policy/data.pkl", pickle.dumps(LeavesAMark(tmp_path / "mark")))
    with pytest.raises(verifier.ScenarioError, match="not an ONNX" if suffix == ".onnx" else r"torch\.onnx\.export"):
        verifier.load_network(path)
    assert not (tmp_path / "mark").exists()


@pytest.mark.parametrize("protobuf", ["upb", "python"])
def test_a_file_is_read_without_torch_or_onnx_which_still_works_afterwards(protobuf, monkeypatch):
    script = (
        "import sys, verifier; from verifier.read.networks.protos import parse_model;"
        "[verifier.load_network(path) for path in sys.argv[1:]];"
        "assert not {'torch', 'onnx'} & sys.modules.keys(); import onnx;"
        "model = parse_model(open(sys.argv[1], 'rb').read()); assert model == onnx.load(sys.argv[1])"
    )
    monkeypatch.setenv("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", protobuf)
    subprocess.run([sys.executable, "-c", script, *EXPORTS.glob("*.onnx")], check=True)


class Function(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def features(x):
    return torch.stack([x[:, 0].cos(), x[:, 0].sin(), x[:, 1] ** 2], 1)


MODULES = {
    "normalised": lambda: nn.Sequential(nn.Linear(2, 5), nn.BatchNorm1d(5), nn.SiLU(), nn.Dropout(), nn.LayerNorm(5)),
    "skip": lambda: Function(
        lambda x, last, first: last(torch.cat([x, first(x).relu()], 1)), *map(nn.Linear, (5, 2), (1, 3), strict=True)
    ),
    "heads": lambda: Function(lambda x, layer: layer(x).chunk(2, -1)[1].tanh() * 2, nn.Linear(2, 4)),
    "choice": lambda: Function(lambda x, layer: torch.tensor([-1.0, 0, 1])[layer(x).argmax(1)], nn.Linear(2, 3)),
    "switches": lambda: Function(lambda x, layer: layer(x).sigmoid().round(), nn.Linear(2, 3)),
    "cell": lambda: Function(lambda x, layer, cell: cell(x, layer(x)), nn.Linear(2, 3), nn.GRUCell(2, 3)),
    "convolution": lambda: nn.Sequential(
        nn.Linear(2, 8),
        nn.Unflatten(1, (1, 8)),
        nn.Conv1d(1, 3, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool1d(2),
        nn.Flatten(),
    ),
}


@pytest.mark.parametrize("name", MODULES)
def test_a_module_gives_its_own_outputs_and_is_left_as_it_was(name):
    torch.manual_seed(0)
    module = MODULES[name]().double()
    module(torch.tensor(POINTS))  # moves the statistics of a batch normalisation
    before = {key: value.clone() for key, value in module.state_dict().items()}
    network = verifier.load_network(module)
    assert all(part.training for part in module.modules())
    assert all(torch.equal(value, before[key]) for key, value in module.state_dict().items())
    expected = module.eval()(torch.tensor(POINTS)).detach().reshape(len(POINTS), -1)
    np.testing.assert_allclose(network(POINTS), expected, atol=1e-7)


def test_a_modules_input_may_differ_from_its_first_layers():
    module = Function(lambda x, layer: layer(features(x)), nn.Linear(3, 1)).double()
    expected = module(torch.tensor(POINTS)).detach()
    np.testing.assert_allclose(verifier.load_network(module, inputs=2)(POINTS), expected)
    for inputs in ({}, {"inputs": ["y", "x"]}):
        controller = {"controller": {"network": {"file": module, "outputs": ["u"], **inputs}}}
        scenario = scenario_of({"x": "u", "y": "y"}, {"x": 0, "y": 0}, 1, extra=controller, avoid="x >= 9")
        np.testing.assert_allclose(scenario.networks["controller"](POINTS), expected)
    with pytest.raises(verifier.ScenarioError, match="Give `inputs`"):
        verifier.load_network(nn.Tanh())


@pytest.mark.parametrize("function", [lambda x: x if x.sum() > 0 else -x, lambda x: x * x.max().item()])
def test_a_module_that_a_trace_would_misread_is_refused(function):
    for _ in range(2):  # Python shows a warning only once
        with pytest.raises(verifier.ScenarioError, match="one input only"):
            verifier.load_network(Function(function), inputs=2)


def test_a_scenario_keeps_a_copy_of_its_module(tmp_path):
    module = nn.Linear(1, 1, bias=False)
    nn.init.constant_(module.weight, -0.5)
    scenario = verifier.Scenario.from_dict(
        {
            "state": ["x"],
            "controller": {"network": {"file": module, "outputs": ["u"]}},
            "plant": {"next": {"x": "x + u"}},
            "initial": {"x": [0, 1]},
            "property": {"horizon": 3, "reach": {"x": [-0.13, 0.13]}},
        }
    )
    nn.init.zeros_(module.weight)
    verifier.verify(scenario, "flowpipe").save(tmp_path / "out", picture=False)
    result = verifier.load_result(tmp_path / "out")
    assert result.verdict == "safe" and result.scenario.networks["controller"]([1]).item() == -0.5
