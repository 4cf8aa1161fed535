"""The level-set kernels against a slow solver, exact solutions and hj_reachability."""

import multiprocessing
import os
import subprocess
import sys
from importlib.util import find_spec
from itertools import product

import numpy as np
import pytest
from level_sets import estimate, flow, mesh, slow_step
from support import ROOT, graph_of

import verifier
from closedloop.evaluate import evaluate
from hj.structure import dependences

SCHEMES = ("upwind", "eno2", "eno3", "weno5")
SHAPES = ((37,), (9, 700), (300, 11), (7, 3, 12), (5, 6, 4, 7), (4, 3, 5, 4, 6), (3, 4, 3, 4, 3, 5))


def random_game(size, generator, periodic=()):
    """Every kind of input: added, scaled by the state, shared between states, curved, and coupled with a control."""
    names = [f"x{axis}" for axis in range(size)]
    equations = {}
    for name in names:
        first, second = generator.choice(names, 2)
        a, b, c, d = generator.uniform(-1, 1, 4).round(2)
        equations[name] = f"{a}*sin({first}) + {b}*{second}*push + {c}*cos(angle + {first}) + {d}*steer*(wind + {name})"
    if size > 2:  # a state that no input moves
        equations["x1"] = "sin(3*x0 + x1)"
    equations["x0"] += " + (1 + x0**2)*brake"
    wave = " + ".join(f"sin({generator.uniform(1, 3):.2f}*{name} + {generator.random():.2f})" for name in names)
    disturbance = {"push": [-0.5, 1], "angle": [0, 3], "wind": [-1, 1], names[-1]: [0.1, 0.3]}
    control = {"steer": [-1, 0.5], "brake": [-0.4, 0.2]}
    starts, wrapped = dict.fromkeys(names, 0), [names[axis] for axis in periodic]
    return flow(equations, starts, 0.002, [-1, 1], disturbance, control, wrapped, avoid=f"{wave} <= 0.1")


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_step_equals_the_slow_solvers(shape, scheme):
    generator = np.random.default_rng([len(shape), shape[0], SCHEMES.index(scheme)])
    size = len(shape)
    periodic, order, tube = generator.random(size) < 0.4, int(generator.integers(1, 4)), generator.random() < 0.5
    scenario = random_game(size, generator, np.flatnonzero(periodic))
    result = estimate(scenario, shape, scheme=scheme, time_order=order, tube=tube, samples=3, times=2)

    points = np.reshape(mesh(result), (size, -1)).T

    def velocity(push=0.0, angle=0.0, wind=0.0, added=0.0, steer=0.0, brake=0.0):
        inputs = np.tile([0.0, push, angle, wind, added, steer, brake], (len(points), 1))
        return -evaluate(scenario.loop.dynamics, np.hstack([points, inputs])).T.reshape(size, *shape)

    answers = list(product([-0.5, 1], [0, 1.5, 3], [-1, 1], [0.1, 0.3]))
    leads = product([-1, -0.25, 0.5], [-0.4, 0.2])
    choices = np.array([[velocity(*answer, *lead) for answer in answers] for lead in leads])
    expected, speeds = result.values[0], np.abs(choices).max(axis=(0, 1))
    spacing = [axis[1] - axis[0] for axis in result.nodes]
    longest = 0.75 / np.tensordot(np.reciprocal(spacing), speeds, 1).max()
    for step in np.diff([*np.arange(0, 0.002, longest), 0.002]):
        expected = slow_step(
            expected,
            step,
            spacing,
            periodic,
            scheme,
            order,
            lambda p: (choices * p).sum(axis=2).max(axis=1).min(axis=0),
            speeds,
            0 if tube else -np.inf,
        )
    assert np.abs(expected - result.values[0]).max() > 1e-4
    np.testing.assert_allclose(result.values[-1], expected, atol=1e-11, rtol=0)


@pytest.mark.parametrize(("scheme", "order"), list(zip(SCHEMES, (1, 2, 3, 5), strict=True)))
def test_each_scheme_reaches_its_order(scheme, order):
    """A smooth wave is carried at a slant. Short steps keep the error in time out of sight."""
    scenario = flow({"x": "1", "y": "-0.5"}, {"x": 1, "y": 1}, 0.2, [0, "2*pi"], periodic="xy", avoid="sin(x + y) <= 0")
    errors = []
    for cells in (64, 128):
        settings = {"scheme": scheme, "time_order": 3, "cfl": 0.1, "times": 1}
        result = estimate(scenario, cells, direction="backward", tube=False, **settings)
        errors.append(np.abs(result.values[-1] - np.sin(sum(mesh(result)) + 0.1)).mean())
    assert order - 0.15 < np.log2(errors[0] / errors[1]) < order + 0.3


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_each_time_step_reaches_its_order(order, direction):
    """A parabola stays one, and WENO5 differentiates it exactly. The speed changes with time, to test each stage's."""
    scenario = flow({"x": "x*(1.5 + t)"}, "x*x <= 1", 0.4, [-8, 8], avoid="x*x <= 1")
    errors = []
    for cfl in (0.4, 0.2):
        result = estimate(scenario, 161, time_order=order, cfl=cfl, direction=direction, tube=False, times=1)
        stretch = np.exp(0.68 if direction == "backward" else -0.68)
        errors.append(abs(result.value_at([[1.0]])[0] - (stretch**2 - 1)))
    assert np.log2(errors[0] / errors[1]) == pytest.approx(order, abs=0.15)


@pytest.mark.parametrize("scale", [1e-5, 1, 1e5])
def test_float32_agrees_with_float64_in_any_units(scale):
    rates, domain = {"x": "-y", "y": "x"}, [-2 * scale, 2 * scale]
    scenario = flow(rates, f"(x - {scale})**2 + y**2 <= {(0.4 * scale) ** 2}", 1, domain, {"x": [0, 0.1 * scale]})
    single, double = (estimate(scenario, 41, precision=name).values for name in ("float32", "float64"))
    assert (single.dtype, double.dtype) == (np.float32, np.float64)
    assert np.abs(single - double)[double < scale**2].max() < 1e-4 * scale**2
    assert (single[-1] <= 0).sum() > 40


@pytest.mark.parametrize("question", ["forward", "backward", "reach-avoid", "timed"])
def test_a_narrow_band_keeps_the_front(question):
    disc, wall = "hypot(x - 0.8, y) <= 0.4", {"x": [-0.2, 0.2], "y": [-1, -0.8]}
    sets = {
        "reach-avoid": {"reach": disc, "avoid": wall},
        "timed": {"avoid": [disc, {"set": wall, "during": [0.2, 0.4]}]},
    }.get(question, {"avoid": disc})
    scenario = flow({"x": "-y", "y": "x"}, disc, 1.5, [-2, 2], {"x": [-0.1, 0.1]}, **sets)
    direction = "forward" if question == "forward" else "backward"
    whole, banded = (estimate(scenario, 121, direction=direction, band=band).values[-1] for band in (None, 8))
    assert banded.max() < 0.3 and (banded[:10] == banded[0, 0]).all()
    assert ((whole <= 0) != (banded <= 0)).sum() <= 0.01 * (whole <= 0).sum()


@pytest.mark.parametrize(
    ("text", "pairs"),
    [
        ("x + 2*y - z/3", ""),
        ("x*y + z", "xy"),
        ("x/y + sin(z)", "xy yy zz"),
        ("where(x > 0, y, z)", "xx xy xz"),
        ("max(x, y)*2 + z", "xx xy yy"),
    ],
)
def test_inputs_that_interact_are_found(text, pairs):
    (found,) = dependences(graph_of(text))
    assert {"xyz"[first] + "xyz"[second] for first, second in found.pairs if first <= second} == set(pairs.split())


def test_kernels_stay_within_their_arrays():
    """Without compilation, an index out of range raises."""
    script = """if True:
        from level_sets import estimate, flow
        for shape in ((5,), (4, 3), (3, 4, 5)):
            names = "xyz"[: len(shape)]
            scenario = flow(dict.fromkeys(names, "u*x"), dict.fromkeys(names, 0), 0.1, [-1, 1], None, {"u": [0, 1]},
                            names[1:2], avoid="x <= 0")
            assert estimate(scenario, shape, times=1, band=4).finding.details["steps"]
    """
    environment = {
        **os.environ,
        "NUMBA_DISABLE_JIT": "1",
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")]),
    }
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def peer_air3d(low, high, start):
    import hj_reachability as peer

    box = peer.sets.Box(np.array(low), np.array(high))
    grid = peer.Grid.from_lattice_parameters_and_boundary_conditions(box, start.shape, periodic_dims=2)
    settings = peer.SolverSettings(hamiltonian_postprocessor=peer.solver.backwards_reachable_tube)
    return np.asarray(peer.step(settings, peer.systems.Air3d(), grid, 0.0, start, -1.0, False))


@pytest.mark.skipif(not find_spec("hj_reachability"), reason="hj_reachability is not installed")
def test_air3d_agrees_with_hj_reachability():
    scenario = verifier.load(ROOT / "scenarios" / "air3d.yaml", set={"property.horizon": 1})
    result = estimate(scenario, 31, precision="float32")
    with multiprocessing.get_context("spawn").Pool(1) as pool:  # JAX's threads would endanger later forks
        theirs = pool.apply(peer_air3d, (scenario.domain.low, scenario.domain.high, result.values[0]))
    assert np.abs(result.values[-1] - theirs)[np.abs(theirs) < 1].max() < 1e-4
