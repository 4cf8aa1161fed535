"""LevelSet beside hj_reachability 0.7, and how its time per step grows with the nodes.

Both solvers get the same nodes, starting values, scheme (WENO5 with third-order Runge-Kutta), precision, CFL number
and dissipation. Ours is timed over the whole of `verify`, with its set-up, its checks and six kept times; the peer over
one compiled call of `step`. Memory is what the solve adds to a process that has already compiled.
"""

import math
import statistics
import sys
import time
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from measure import DEMO, in_new_process, median_seconds, memory_gauge

import verifier

SPIRAL = {
    "state": ["x", "y", "z"],
    "plant": {"rate": {"x": "-y", "y": "x", "z": "-0.5*z"}},
    "disturbance": {name: [-0.1, 0.1] for name in "xyz"},
    "initial": "(x - 0.8)**2 + y**2 + (z - 0.5)**2 <= 0.4**2",
    "domain": {name: [-2, 2] for name in "xyz"},
    "property": {"horizon": 0.5, "avoid": "x <= -0.5"},
}
INTEGRATOR = {
    "state": ["p", "v"],
    "plant": {"rate": {"p": "v", "v": "u"}},
    "control": {"u": [-1, 1]},
    "initial": {"p": 0.3, "v": 0},
    "domain": {"p": [-2, 2], "v": [-2, 2]},
    "property": {"horizon": 1, "reach": "p**2 + v**2 <= 0.3**2"},
}
ROBOT = {
    "state": ["x", "y", "vx", "vy"],
    "plant": {"rate": {"x": "vx", "y": "vy", "vx": "ax", "vy": "ay"}},
    "control": {"ax": [-1, 1], "ay": [-1, 1]},
    "disturbance": {"x": [-0.1, 0.1], "y": [-0.1, 0.1]},
    "initial": {"x": 1.5, "y": 1.5, "vx": 0, "vy": 0},
    "domain": {"x": [-2, 2], "y": [-2, 2], "vx": [-1, 1], "vy": [-1, 1]},
    "property": {"horizon": 0.4, "avoid": "x**2 + y**2 <= 0.5**2"},
}


@dataclass(frozen=True)
class Case:
    name: str
    cells: int
    precision: str = "float32"

    def scenario(self):
        if self.name == "Air3D":
            return verifier.load(DEMO.with_name("air3d.yaml"), set={"property.horizon": 0.4})
        return verifier.Scenario.from_dict({"Spiral": SPIRAL, "Integrator": INTEGRATOR, "Robot": ROBOT}[self.name])

    def method(self, **settings):
        return verifier.LevelSet(cells=self.cells, precision=self.precision, prove=False, **settings)


CASES = (
    Case("Integrator", 401),
    Case("Spiral", 96),
    Case("Air3D", 101),
    Case("Robot", 41),
    Case("Spiral", 96, "float64"),
)


def peer_dynamics(name):
    import hj_reachability as peer
    import jax.numpy as jnp

    if name == "Air3D":
        return peer.systems.Air3d()
    drift, steering, pushing, modes = {
        "Spiral": (lambda s: [-s[1], s[0], -0.5 * s[2]], np.zeros((3, 1)), np.eye(3), ("max", "max")),
        "Integrator": (lambda s: [s[1], 0.0], np.eye(2)[:, 1:], np.zeros((2, 1)), ("min", "max")),
        "Robot": (lambda s: [s[2], s[3], 0.0, 0.0], np.eye(4)[:, 2:], np.eye(4)[:, :2], ("max", "min")),
    }[name]

    class Dynamics(peer.ControlAndDisturbanceAffineDynamics):
        def open_loop_dynamics(self, state, time):
            return jnp.array(drift(state))

        def control_jacobian(self, state, time):
            return jnp.array(steering)

        def disturbance_jacobian(self, state, time):
            return jnp.array(pushing)

    limits = (jnp.full(matrix.shape[1], size) for matrix, size in ((steering, 1.0), (pushing, 0.1)))
    return Dynamics(*modes, *(peer.sets.Box(-limit, limit) for limit in limits))


def run_peer(case, domain, horizon, start):
    import hj_reachability as peer
    import jax

    jax.config.update("jax_enable_x64", case.precision == "float64")
    make_grid = partial(
        peer.Grid.from_lattice_parameters_and_boundary_conditions,
        peer.sets.Box(*map(np.array, domain)),
        start.shape,
        periodic_dims=2 if case.name == "Air3D" else None,
    )
    forward = case.name == "Spiral"
    tube = {} if forward else {"hamiltonian_postprocessor": peer.solver.backwards_reachable_tube}
    settings, end = peer.SolverSettings.with_accuracy("very_high", **tube), horizon if forward else -horizon
    shapes = jax.eval_shape(make_grid), 0.0, jax.ShapeDtypeStruct(start.shape, start.dtype), end
    step = peer.step.lower(settings, peer_dynamics(case.name), *shapes, False).compile()
    added = memory_gauge()
    grid, values = jax.block_until_ready((make_grid(), jax.numpy.asarray(start)))
    began = time.perf_counter()
    values = step(settings, grid, 0.0, values, end).block_until_ready()
    return time.perf_counter() - began, added(), np.asarray(values)


def run_ours(case, repeats=3, **settings):
    scenario, method = case.scenario(), case.method(**settings)
    verifier.verify(scenario, replace(method, cells=9))
    added = memory_gauge()
    result = verifier.verify(scenario, method)
    size = added()
    seconds = median_seconds(partial(verifier.verify, scenario, method), repeats)
    return seconds, size, result.values[0], result.values[-1]


def near_front(values):
    """The nodes within about two cells of the front."""
    return np.abs(values) <= 2 * sum(np.abs(np.gradient(values, axis=axis)) for axis in range(values.ndim))


def race(case):
    """A row of the table, and the speed-up."""
    scenario = case.scenario()
    in_new_process(run_ours, replace(case, cells=9), 1)  # fills numba's cache
    seconds, size, start, ours = in_new_process(run_ours, case)
    domain, horizon = (scenario.domain.low, scenario.domain.high), float(scenario.property.horizon)
    peer_seconds, peer_size, theirs = in_new_process(run_peer, case, domain, horizon, start)
    ratio, gap = peer_seconds / seconds, np.abs(ours - theirs)[near_front(theirs)].max()
    row = f"| {case.name} | {case.cells}^{ours.ndim} | {case.precision} | {seconds:.3g} | {peer_seconds:.3g} "
    return f"{row}| {ratio:.1f} | {size:.0f} | {peer_size:.0f} | {gap:.1e} |", ratio


def compare():
    print("| Case | Nodes | Precision | Ours, s | Peer, s | Speed-up | Ours, MB | Peer, MB | Gap near the front |")
    print("|---" * 9 + "|")
    ratios = []
    for case in CASES:
        row, ratio = in_new_process(race, case)  # a child inherits its parent's peak memory, so this one stays small
        ratios.append(ratio)
        print(row, flush=True)
    print(f"\nGeometric mean of the speed-ups: {statistics.geometric_mean(ratios):.1f}\n")


def band_row(case):
    (whole, *_, exact), (banded, *_, values) = (run_ours(case, 1, band=cells) for cells in (None, 8))
    changed = f"{((exact <= 0) != (values <= 0)).sum()} of {(exact <= 0).sum():,} inside"
    return f"| {case.name} | {case.cells}^3 | {whole:.3g} | {banded:.3g} | {changed} |"


def band():
    print("| Case | Nodes | Whole grid, s | `band=8`, s | Nodes that change side |\n" + "|---" * 5 + "|")
    for case in (Case("Spiral", 96), Case("Spiral", 160), Case("Air3D", 101)):
        print(in_new_process(band_row, case), flush=True)
    print()


def time_steps(cells):
    """The median seconds of a step of the spiral, and the megabytes of the solve."""
    scenario = verifier.Scenario.from_dict(SPIRAL, set={"property.horizon": 6 / cells})
    method, stamps = Case("Spiral", cells).method(times=1), []
    verifier.verify(scenario, replace(method, cells=9))
    added = memory_gauge()
    verifier.verify(scenario, method, progress=lambda task, share: stamps.append(time.perf_counter()))
    return np.median(np.diff(stamps)), added()


def scale():
    print("| Nodes | ms per step | ns per node and step | Bytes per node |\n" + "|---" * 4 + "|")
    for cells in (64, 100, 160, 256, 369):
        seconds, size = in_new_process(time_steps, cells)
        nodes = math.pow(cells, 3)
        print(
            f"| {nodes:,.0f} | {seconds * 1e3:.3g} | {seconds * 1e9 / nodes:.2f} | {size * 1e6 / nodes:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    parts = {"compare": compare, "band": band, "scale": scale}
    for name in sys.argv[1:] or parts:
        parts[name]()
