"""A network past a limit gets a quick refusal, and a damaged file a network or a clear error."""

import io
import json
import random
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
from support import DEMO, ROOT
from test_limits import UNDER_CAPS, mutate
from test_network_formats import EXPORTS, mat_bytes, nnet_text
from test_network_operators import PROGRAMS, write_program

import verifier
from verifier.read.networks import apart, limits
from verifier.read.networks.translate import OPERATORS

HUGE = {"huge": np.int64([10**6, 10**6]), "wide": np.int64([1, 10_000]), "square": np.int64([2000, 2000])}
HUGE |= {"k": np.ones((8, 1, 3, 3), np.float32), "one": np.int64(1), "far": np.int64(10**15)}


def chain(kind, count, start="z0 = Identity(x)"):
    return "; ".join([start, *(f"z{i + 1} = {kind}(z{i})" for i in range(count)), f"y = Neg(z{count})"])


EXCESSES = [
    (limits.OPERATORS, chain("Sin", 10_001), (1, 6)),
    (limits.WIDTH, "y = Relu(x)", (1, 10**6, 10**6)),
    (limits.WIDTH, "y = Tile(x, huge)", (1, 6)),
    (limits.WIDTH, "y = Expand(x, huge)", (1, 1)),
    (limits.WIDTH, "y = Softmax(x)", (1, 50_000)),
    (limits.WEIGHTS, "z = ConstantOfShape(huge); y = Add(x, z)", (1, 1)),
    (limits.WEIGHTS, "z = Range(one, far, one); y = Gather(x, z)", (1, 1)),
    (limits.WEIGHTS, "y = Conv(x, k)", (1, 1, 84, 84)),
    (limits.VALUES, chain("Sin", 300, "z0 = Tile(x, wide)"), (1, 6)),
    (limits.NODES, "y = ArgMax<axis=1>(x)", (1, 90_000)),
    (limits.NUMBERS, chain("Transpose", 5000, "z0 = Tile(x, wide)"), (1, 6)),
    (limits.NUMBERS, f"z = ConstantOfShape(square); s = Sum({'z, ' * 5000}z); y = MatMul(x, s)", (1, 2000)),
]


@pytest.mark.skipif(sys.platform != "linux", reason="caps on memory differ between systems")
def test_a_network_past_a_limit_is_refused_under_caps_on_memory_and_time(tmp_path):
    causes = {}
    for index, (limit, program, shape) in enumerate(EXCESSES):
        causes[write_program(tmp_path / f"{index}.onnx", program, shape, HUGE)] = f"{limit.most:,} {limit.things}"
    with (path := tmp_path / "long.onnx").open("wb") as file:
        file.truncate(50 << 30)
    causes[path] = "limit of 100 MB"
    (path := tmp_path / "wide.nnet").write_text("2,1000000,1,1000000,\n1000000,1000000,1,\n")
    causes[path] = "10,000,000 weights"
    with zipfile.ZipFile(path := tmp_path / "packed.keras", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("model.weights.h5", bytes(limits.MAX_BYTES + 1))
    causes[path] = "unpacked"
    for path in causes:
        path.with_suffix(".yaml").write_text(DEMO.read_text().replace("navigation.onnx", path.name))
    scenarios = [path.with_suffix(".yaml") for path in causes]
    run = subprocess.run([sys.executable, "-c", UNDER_CAPS, DEMO, *scenarios], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    answers = zip(causes.values(), json.loads(run.stdout), strict=True)
    assert not [(cause, message) for cause, message in answers if cause not in message]


def test_the_manual_states_each_limit():
    stated = (ROOT / "docs" / "networks.md").read_text().partition("## Limits")[2]
    assert all(f"{limit.most:,} " in stated for limit in vars(limits).values() if isinstance(limit, limits.Limit))


@pytest.mark.parametrize("location", ["../outside.data", "{}/outside.data", "link.data"])
def test_weights_outside_the_models_folder_are_not_read(location, tmp_path):
    (folder := tmp_path / "model").mkdir()
    model = onnx.load(write_program(folder / "net.onnx", "y = Add(x, b)"))
    (tmp_path / "outside.data").write_bytes(model.graph.initializer[0].raw_data)
    (folder / "link.data").symlink_to(tmp_path / "outside.data")
    model.graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL
    model.graph.initializer[0].external_data.add(key="location", value=location.format(tmp_path))
    (folder / "net.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(verifier.ScenarioError, match="beside it"):
        verifier.load_network(folder / "net.onnx")


def damage(content, generator):
    for _ in range(generator.choice([1, 1, 3])):
        start = generator.randrange(len(content) + 1)
        new = generator.choice([generator.randbytes(1), generator.randbytes(4), b"\xff" * 8, b"\0", b"9", b"nan", b","])
        content = content[:start] + new + content[start + generator.choice([len(new)] * 6 + [0, 20, 10**9]) :]
    return content


def rewire(content, generator):
    """A valid message that is likely not a valid network."""
    graph = (model := onnx.load_model_from_string(content)).graph
    odd = generator.choice([0, 1, -1, 2, 3, -7, 10**5, 2**31, 2**63 - 1, -(2**63)])
    node, stored = generator.choice(graph.node), generator.choice([*graph.initializer, onnx.TensorProto()])
    names = ["", *(name for node in graph.node for name in (*node.input, *node.output))]
    attribute = generator.choice([*node.attribute, onnx.AttributeProto()])
    match generator.randrange(8):
        case 0:
            node.op_type = generator.choice(list(OPERATORS))
        case 1:
            node.input[generator.randrange(3) : generator.randrange(4)] = generator.choices(names, k=1)
        case 2:
            node.output[:] = generator.choices([*node.output, "", "new"], k=generator.randrange(3))
        case 3:
            attribute.i, attribute.f, attribute.ints[:1] = odd, generator.choice([odd, np.nan, np.inf]), [odd]
        case 4:
            shape = generator.choice([(), (1,), (0,), (2,), (1, 6), tuple(stored.dims)])
            fill = np.full(shape, generator.choice([odd, odd, np.inf, 1e300, 0.5, True]))
            stored.CopyFrom(onnx.numpy_helper.from_array(fill, stored.name))
        case 5:
            stored.data_type, stored.dims[:1] = generator.choice(
                [(generator.randrange(30), stored.dims[:1]), (1, [odd])]
            )
        case 6:
            generator.choice(graph.input[0].type.tensor_type.shape.dim).dim_value = odd
        case 7:
            model.opset_import[0].version = generator.randrange(30)
    return model.SerializeToString()


def redescribe(content, generator):
    """A Keras archive with a changed description."""
    source, stream = zipfile.ZipFile(io.BytesIO(content)), io.BytesIO()
    mutate(description := json.loads(source.read("config.json")), [], generator)
    with zipfile.ZipFile(stream, "w") as archive:
        for name in source.namelist():
            archive.writestr(name, json.dumps(description) if name == "config.json" else source.read(name))
    return stream.getvalue()


def is_read(path, content):
    """Anything but a working network or a ScenarioError that names the file is a fault."""
    path.write_bytes(content)
    try:
        network = verifier.load_network(path)
    except verifier.ScenarioError as error:
        assert path.name in str(error) and len(str(error)) < 1000
        return False
    point = np.full(network.inputs, 0.3)
    values = network(point)
    assert values.shape == (1, network.outputs)
    if network.inputs < 100:
        lower, upper = network.bounds(point - 0.1, point + 0.1)
        assert not np.any(np.isfinite(values) & ((lower > values) | (values > upper)))
    return True


def try_onnx_mutant(seed, folder):
    generator, path = random.Random(seed), folder / "mutant.onnx"
    source = generator.choice(sorted(EXPORTS.glob("*.onnx"))) if seed % 3 == 0 else None
    content = (source or write_program(path, generator.choice(PROGRAMS))).read_bytes()
    return is_read(path, generator.choice([damage, rewire, rewire])(content, generator))


def test_a_mutated_onnx_file_gives_a_network_or_a_clear_error(tmp_path):
    assert 50 < sum(try_onnx_mutant(seed, tmp_path) for seed in range(600)) < 400


@pytest.mark.parametrize(("suffix", "count"), [(".nnet", 300), (".mat", 2), (".h5", 3)])
def test_a_damaged_file_gives_a_network_or_a_clear_error(suffix, count, tmp_path):
    """Few runs for the formats that take a process each."""
    originals = {".nnet": nnet_text().encode(), ".mat": mat_bytes(), ".h5": (EXPORTS / "keras2.h5").read_bytes()}
    generator = random.Random(0)
    assert (
        sum(is_read(tmp_path / f"mutant{suffix}", damage(originals[suffix], generator)) for _ in range(count)) < count
    )


def test_a_byte_that_crashes_scipy_gives_a_clear_error(tmp_path):
    content = bytearray(mat_bytes())
    content[480] = 0  # the type of an array's numbers
    assert not is_read(tmp_path / "net.mat", content)


def test_a_mutated_keras_description_gives_a_network_or_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.setattr(apart, "to_onnx", apart.convert)  # the weights are intact, so nothing can crash
    originals, generator = [path.read_bytes() for path in sorted(EXPORTS.glob("*.keras"))], random.Random(0)
    mutants = (redescribe(generator.choice(originals), generator) for _ in range(80))
    assert 10 < sum(is_read(tmp_path / "mutant.keras", content) for content in mutants) < 75
