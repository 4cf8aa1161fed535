"""The grid against Storm, on the interval model of the demo scenario.

The gap is the mean of upper − lower over the free cells, for bounds that hold on whole cells. Storm's model has
our enclosures of the cells' images and the exact range of each transition's mass. Only its two solves are timed.
We are timed for the whole `verify` call and the query of every cell.
The last table has the gap at random free starts, where our affine bounds are tighter than on whole cells.
"""

import time

import numpy as np
from measure import DEMO, in_new_process, median_seconds, memory_gauge
from scipy.special import ndtr

import verifier
from closedloop.boxes import Boxes
from closedloop.enclose import enclose

PRUNE = 1e-8
"""Transitions that are less likely go to the failure state together. Pruning makes Storm faster."""


def free_cells(scenario, edges):
    cells = Boxes.grid(edges, [np.ones(1, bool)] * 2)
    free = ~scenario.property.fates(cells, 0).may_fail.ravel()
    return free, [corner[free] for corner in cells.corners()]


def mass_range(edges, low, high, std):
    """The least and the most mass on each interval between edges, for a mean in [low, high]."""

    def mass(mean):
        return ndtr((edges[1:] - mean) / std) - ndtr((edges[:-1] - mean) / std)

    return np.minimum(mass(low), mass(high)), mass(np.clip((edges[1:] + edges[:-1]) / 2, low, high))


def interval_model(scenario, count):
    import stormpy

    edges = [
        low + (high - low) * np.arange(count + 1) / count
        for low, high in zip(scenario.domain.low, scenario.domain.high, strict=True)
    ]
    free, corners = free_cells(scenario, edges)
    images = enclose(scenario.loop.dynamics, *(np.pad(corner, ((0, 0), (0, 1))) for corner in corners))
    stds, failure = [noise.std for noise in scenario.loop.noise.values()], int(free.sum())
    builder = stormpy.datastructures.SparseMatrixBuilder[stormpy.Interval](force_dimensions=False)
    for state, (low, high) in enumerate(zip(*images, strict=True)):
        (least_x, most_x), (least_y, most_y) = map(mass_range, edges, low, high, stds, strict=True)
        least, most = np.outer(least_x, least_y).ravel(), np.outer(most_x, most_y).ravel()
        targets = np.flatnonzero(most[free] > PRUNE)
        for target, a, b in zip(
            targets.tolist(), least[free][targets].tolist(), most[free][targets].tolist(), strict=True
        ):
            builder.add_next_value(state, target, stormpy.Interval(a, b))
        kept_least, kept_most = np.prod(
            [*map(mass_range, (axis[[0, -1]] for axis in edges), low, high, stds, strict=True)], axis=0
        )[:, 0]
        pruned = most[free].sum() - most[free][targets].sum()
        lost = 1 - kept_most + least[~free].sum(), min(1 - kept_least + most[~free].sum() + pruned, 1)
        builder.add_next_value(state, failure, stormpy.Interval(*lost))
    builder.add_next_value(failure, failure, stormpy.Interval(1, 1))

    labels = stormpy.models.StateLabeling(failure + 1)
    for label, state in (("init", 0), ("failure", failure)):
        labels.add_label(label)
        labels.add_label_to_state(label, state)
    components = stormpy.models.SparseModelComponents[stormpy.Interval](builder.build(), labels)
    return stormpy.models.SparseMdp[stormpy.Interval](components)


def run_storm(count):
    import stormpy

    scenario = verifier.load(DEMO)
    interval_model(scenario, 8)
    added = memory_gauge()
    model, modes = interval_model(scenario, count), stormpy.UncertaintyResolutionMode
    began, bounds = time.perf_counter(), []
    for side, mode in (("min", modes.MINIMIZE), ("max", modes.MAXIMIZE)):
        question = stormpy.parse_property(f'P{side}=? [F<={scenario.property.horizon} "failure"]')
        bounds.append(stormpy.model_checking(model, question, uncertainty_resolution_mode=mode))
    seconds = time.perf_counter() - began
    lower, upper = (np.array([result.get_value(state) for state in range(model.nr_states - 1)]) for result in bounds)
    return float(np.mean(upper - lower)), seconds, added()


def grid_gap(scenario, count):
    result = verifier.verify(scenario, verifier.Grid(cells=count))
    _, (low, high) = free_cells(scenario, [result.finding.arrays[f"edges_{axis}"] for axis in range(2)])
    # Like Storm's, these cells are open: a start on an obstacle's face has failed already.
    boxes = Boxes.between(np.nextafter(low, high), np.nextafter(high, low))
    lower, upper = result.method.risk_on(scenario, result.finding, boxes)
    return float(np.average(upper - lower, weights=np.prod(high - low, axis=1)))


def pointwise_gap(scenario, count):
    points = np.random.default_rng(0).uniform(scenario.domain.low, scenario.domain.high, (50_000, 2))
    lower, upper = verifier.verify(scenario, verifier.Grid(cells=count)).risk_at(points)
    return float(np.mean((upper - lower)[~scenario.property.judge(points, 0)[0]]))


def run_grid(count, gap=grid_gap, repeats=7):
    scenario = verifier.load(DEMO)
    gap(verifier.load(DEMO, set={"noise.x.std": 2, "noise.y.std": 2}), 8)  # loads the kernels of both orders
    added = memory_gauge()
    return gap(scenario, count), median_seconds(lambda: gap(scenario, count), repeats), added()


def main():
    print("| Cells per axis | Storm: gap | seconds | MB | Grid: gap | seconds | MB |\n" + "|---" * 7 + "|")
    for count in (32, 64, 96):
        storm, grid = in_new_process(run_storm, count), in_new_process(run_grid, count)
        print(
            f"| {count} | "
            + " | ".join(f"{gap:.4f} | {seconds:.3g} | {size:.0f}" for gap, seconds, size in (storm, grid))
            + " |"
        )
    scenario = verifier.load(DEMO)
    count = next(count for count in range(32, 1024, 4) if grid_gap(scenario, count) <= storm[0])
    gap, seconds, size = in_new_process(run_grid, count)
    print(
        f"\nStorm's last gap is reached with {count} cells per axis ({gap:.4f}) in {seconds:.3g} s and {size:.0f} MB: "
        f"{storm[1] / seconds:.0f} times faster, in 1/{storm[2] / size:.0f} of the memory."
    )
    print("\n| Cells per axis | Gap at points | Times under Storm's last | Order | Seconds | Of Storm's time |")
    print("|---" * 6 + "|")
    before = np.nan
    for count in (128, 256, 512, 1024):
        gap, seconds, _ = in_new_process(run_grid, count, pointwise_gap, 1)
        order = f"{np.log2(before / gap):.1f}" if before > 0 else ""
        print(f"| {count} | {gap:.2g} | {storm[0] / gap:.0f} | {order} | {seconds:.3g} | {seconds / storm[1]:.2f} |")
        before = gap


if __name__ == "__main__":
    main()
