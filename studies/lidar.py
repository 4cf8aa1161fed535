"""The slides' study on scenarios/lidar.yaml: python studies/lidar.py [FOLDER].

Writes maps.png, the bound at k = 6 with and without merging and refinement, and bounds.png, the bound against the
simulated risk. Prints each map's mean over the free space.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

import verifier
from closedloop.method import Budget
from closedloop.simulate import simulate, switching_disturbances
from verifier.report.partition import draw_cells

SCENARIO = Path(__file__).parent.parent / "scenarios" / "lidar.yaml"
PLAIN = verifier.Polytope(cells=10, caps="faces", precision=0.01)
REFINED = replace(PLAIN, refine=True, focus="domain", max_cells=1000)
METHODS = {
    "plain": PLAIN,
    "merged": replace(PLAIN, merge=True),
    "refined": REFINED,
    "refined and merged": replace(REFINED, merge=True),
    "masses": verifier.Polytope(cells=10),
    "masses, refined": verifier.Polytope(focus="domain", max_cells=1000),
}
WATCHED = (0.3, 0.3)
"""The start whose bound is drawn against the horizon."""


def simulated_risk(scenario, start, runs):
    generator = np.random.default_rng(0)
    signals = switching_disturbances(scenario, runs, generator)
    return simulate(scenario, np.tile(start, (runs, 1)), generator, signals, Budget()).failed.mean()


def draw_maps(results):
    figure = Figure(figsize=(13, 7.2), dpi=100, layout="constrained")
    panels = figure.subplots(2, 3).ravel()[[0, 1, 3, 4, 2, 5]]
    for axes, (name, result) in zip(panels, results.items(), strict=True):
        cells, _ = draw_cells(axes, result, 1, Normalize(0, 1))
        axes.set_title(f"{name}: {len(result.model.cells):,} cells, mean {result.mean_risk.upper:.3f}", fontsize=10)
    figure.colorbar(cells, ax=list(panels), label="upper bound on the risk of a collision within 6 steps")
    return figure


def draw_bounds(scenario, results):
    figure = Figure(figsize=(11, 4.4), dpi=100, layout="constrained")
    left, right = figure.subplots(1, 2)
    horizons = range(1, 7)
    shorter = [verifier.load(SCENARIO, set={"property.horizon": steps}) for steps in horizons]
    for name in ("plain", "refined and merged", "masses, refined"):
        runs = [*(verifier.verify(question, METHODS[name]) for question in shorter[:-1]), results[name]]
        left.plot(horizons, [result.risk_at([WATCHED])[1][0] for result in runs], "o-", label=name)
        model = results[name].model
        cells = np.random.default_rng(0).permutation(model.transitions.cells)[:150]
        risks = [simulated_risk(scenario, model.vertices(cell).mean(axis=0), 2000) for cell in cells]
        right.plot(risks, model.arrays["risks"][1, cells], ".", label=name)
    left.plot(horizons, [simulated_risk(question, WATCHED, 200_000) for question in shorter], "ks--", label="simulated")
    left.set(yscale="log", xlabel="horizon k", ylabel="risk", title=f"From the start {WATCHED}")
    right.plot(*[np.geomspace(1e-5, 1)] * 2, "k--", label="bound = risk")
    right.set_xscale("symlog", linthresh=5e-4, linscale=0.5)
    right.set_xticks([0, 1e-3, 1e-2, 0.1, 1])
    right.set(xlim=(-1e-4, 1), yscale="log", ylabel="the cell's upper bound", title="150 cells of each map, k = 6")
    right.set_xlabel("simulated risk from the cell's centre (2,000 runs)")
    for axes in (left, right):
        axes.legend()
        axes.grid(alpha=0.3)
    return figure


def main(folder="lidar-study"):
    scenario = verifier.load(SCENARIO)
    results = {name: verifier.verify(scenario, method) for name, method in METHODS.items()}
    print("| Map | Cells | Mean lower bound | Mean upper bound | Seconds |\n|---|---|---|---|---|")
    for name, result in results.items():
        lower, upper = result.mean_risk
        print(f"| {name} | {len(result.model.cells):,} | {lower:.4f} | {upper:.4f} | {result.seconds:.1f} |")
    slides, ours = (results[name].mean_risk.upper for name in ("refined and merged", "masses, refined"))
    print(
        f"\nWith as many cells, the default's mean upper bound is 1/{slides / ours:.1f} of the slides' full method's."
    )
    Path(folder).mkdir(parents=True, exist_ok=True)
    draw_maps(results).savefig(Path(folder) / "maps.png")
    draw_bounds(scenario, results).savefig(Path(folder) / "bounds.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
