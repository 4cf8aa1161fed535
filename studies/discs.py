"""The two discs: the thesis's reward trains a controller that is unsafe. One with a margin trains a safe one.

Usage: python studies/discs.py [FOLDER]
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

import verifier
from closedloop.boxes import Boxes
from closedloop.initial import InitialPart
from closedloop.sets import Box
from verifier.report.invariant import draw_cut
from verifier.report.regions import draw_regions
from verifier.report.starts import draw_initial

SCENARIOS = Path(__file__).parent.parent / "scenarios"
BOUNDS = (0, 0.005, 0.01)
"""A step. The thesis gives 0.05 and 0.1 a second."""
VIEW, TUBE_STEPS = (-0.8, 2.4), 20


def pushed(file, bound, **entries):
    return verifier.load(file, set={"disturbance": {"x": [-bound, bound], "y": [-bound, bound]}, **entries})


def forward_tube(file, bound):
    """A flowpipe stops where the property fails, and splits only to prove it. So this one has neither disc nor goal,
    and starts from tiles of the initial set."""
    scenario = pushed(file, bound, property={"horizon": TUBE_STEPS, "avoid": "x >= 100"})
    tiles = Boxes.grid([np.linspace(-0.2, 0.2, 17)] * 2 + [np.zeros(2)] * 2)
    kept = ~np.broadcast_to(scenario.initial.region.classify(tiles, 0)[1], tiles.shape).ravel()
    corners = zip(*(corner[kept] for corner in tiles.corners()), strict=True)
    parts = tuple(InitialPart(Box(tuple(low), tuple(high)), low, high) for low, high in corners)
    return verifier.verify(replace(scenario, initial=replace(scenario.initial, parts=parts)), "flowpipe").tube


def draw_thesis(axes, file, bound):
    result, tube = verifier.verify(pushed(file, bound)), forward_tube(file, bound)
    view = result.scenario, [0, 1], np.zeros(4), [VIEW, VIEW]
    draw_regions(axes, *view)
    draw_initial(axes, *view)
    (x0, y0), (x1, y1) = tube.low[:, :2].T, tube.high[:, :2].T
    boxes = np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]]).transpose(2, 0, 1)
    axes.add_collection(PolyCollection(boxes, facecolors=[("#fdba74", 0.25)], edgecolors="#ea580c", lw=0.5))
    if result.witness:
        axes.plot(*result.witness.states[:, :2].T, "-X", markevery=[-1], color="#dc2626", zorder=4)
    return result.verdict


def draw_margin(axes, file, bound, controller):
    """With the cells from which it is proved to arrive in time."""
    scenario = pushed(file, bound, **{"controller.network.file": controller})
    result = verifier.verify(scenario, verifier.Invariant(focus="domain"))
    draw_cut(axes, result, [0, 1])
    return result.verdict


def main(folder):
    thesis = verifier.train(SCENARIOS / "discs.yaml", folder / "thesis")
    failure = verifier.verify(thesis.on_plant)
    failure.save(folder / "witness")
    print(f"The thesis's reward, on the true plant: {failure.verdict}. {failure.reason}")
    margin = verifier.train(SCENARIOS / "discs-margin.yaml", folder / "margin")
    for training in (thesis, margin):
        worst = np.abs(list(training.model_error.values())).max()
        print(f"{training.scenario.name}: held-out RMS error {training.held_out_rms:.2g}, proved error {worst:.2g}.")
    repair = verifier.repair(margin.scenario, folder / "safe", timeout=1200)
    print(f"With a margin, on the model with its error and ±0.005: {repair.before.verdict}.")
    if repair.rounds:
        print(f"After {len(repair.rounds)} round(s) of repair: {repair.after.verdict}.")

    figure = Figure(figsize=(10, 6.8), dpi=80, layout="constrained")
    rows = {
        "Thesis": (draw_thesis, folder / "thesis" / "true-plant.yaml"),
        "Margin": (draw_margin, folder / "margin" / "true-plant.yaml", folder / "safe" / "controller.onnx"),
    }
    print(f"\n| On the true plant | {' | '.join(f'±{bound:g}' for bound in BOUNDS)} |\n|---|---|---|---|")
    for panels, (title, (draw, file, *rest)) in zip(figure.subplots(2, 3), rows.items(), strict=True):
        verdicts = [draw(axes, file, bound, *rest) for axes, bound in zip(panels, BOUNDS, strict=True)]
        for axes, bound, verdict in zip(panels, BOUNDS, verdicts, strict=True):
            axes.set(
                xlim=VIEW, ylim=VIEW, aspect="equal", xlabel="", ylabel="", title=f"{title}, ±{bound:g}: {verdict}"
            )
        print(f"| {title} | {' | '.join(verdicts)} |")
    figure.savefig(folder / "tubes.png")
    return 0 if failure.witness and repair.success else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1] if len(sys.argv) > 1 else "results/discs-study")))
