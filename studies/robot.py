"""An L-shaped robot among obstacles: fit a controller to demonstrations, then repair it until a set is invariant.

Usage: python studies/robot.py [FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
import shapely
import torch

import verifier
from verifier.learn.common import CONTROLLER
from verifier.learn.descent import descend, one_thread
from verifier.learn.interpreter import TorchGraph
from verifier.learn.networks import random_layers, tanh_network
from verifier.learn.weights import Weights
from verifier.variants import with_files

SCENARIO = Path(__file__).parent.parent / "scenarios" / "robot.yaml"
DOCK = np.array([6.8, 4.9, 0.0])
CELLS = 128


def free_poses(scenario, count, generator):
    poses = generator.uniform(scenario.domain.low, scenario.domain.high, (count, 3))
    return poses[~scenario.property.judge(poses, 0)[0]]


def demonstrations(scenario, generator):
    """A careless driver, who heads for the dock and swerves round obstacles as if the robot were a point."""
    poses = free_poses(scenario, 12_000, generator)
    velocity = DOCK - poses
    velocity[:, :2] /= np.maximum(np.linalg.norm(velocity[:, :2], axis=1, keepdims=True), 1)
    points, ahead = shapely.points(poses[:, :2]), velocity[:, :2].copy()
    for outline in scenario.property.stay.obstacles:
        obstacle = shapely.Polygon(outline)
        away = poses[:, :2] - shapely.get_coordinates(shapely.shortest_line(obstacle, points))[::2]
        distance = np.linalg.norm(away, axis=1, keepdims=True)
        normal = away / (distance + 1e-9)
        closing = np.minimum((ahead * normal).sum(axis=1, keepdims=True), 0)
        velocity[:, :2] -= np.exp(-((distance / 0.7) ** 2)) * closing * normal
    return poses, np.clip(velocity, -0.9, 0.9)


def fitted(scenario, poses, actions, generator):
    """The scenario with a new network that is fitted to the demonstrations alone."""
    domain = np.array([scenario.domain.low, scenario.domain.high])
    content = tanh_network(random_layers([3, 32, 32, 3], generator), domain, (-np.ones(3), np.ones(3)))
    graph = with_files(scenario, {CONTROLLER: content}).networks["controller"].graph
    weights, network = Weights(content, graph), TorchGraph(graph)

    def loss(step):
        rows = generator.integers(len(poses), size=256)
        return ((network(torch.tensor(poses[rows]), weights.bindings()) - torch.tensor(actions[rows])) ** 2).mean()

    with one_thread():
        list(descend(weights.change, loss, 3000, 0.05))
    return with_files(scenario, {CONTROLLER: weights.to_onnx()})


def collisions(robot, poses):
    """How many of the poses shapely finds in a collision."""
    bodies = np.dot(robot.body, [1, 1j]) * np.exp(1j * poses[:, 2:]) + poses[:, :1] + 1j * poses[:, 1:2]
    free = shapely.Polygon(robot.room).difference(shapely.union_all([*map(shapely.Polygon, robot.obstacles)]))
    shapely.prepare(free)
    return int((~shapely.covers(free, shapely.polygons(np.dstack([bodies.real, bodies.imag])))).sum())


def docked(scenario, poses):
    """The share of runs from the poses that are near the dock after 100 steps, and have not collided."""
    alive = np.ones(len(poses), bool)
    for _ in range(100):
        poses = poses + 0.25 * scenario.networks["controller"](poses)
        alive &= ~scenario.property.judge(poses, 0)[0]
    return np.mean(alive & (np.linalg.norm(poses - DOCK, axis=1) < 0.5))


def main(folder):
    scenario, generator = verifier.load(SCENARIO), np.random.default_rng(0)
    low, high, coverage = verifier.free_space(scenario)
    rows, share = generator.integers(len(low), size=200_000), generator.random((200_000, 3))
    share[::2] = share[::2].round()
    found = collisions(scenario.property.stay, low[rows] + share * (high - low)[rows])
    print(f"{len(low):,} boxes hold at least {coverage:.1%} of the free poses.")
    print(f"shapely finds {found} collisions in {len(rows):,} of their poses, half of them corners.\n")

    poses, actions = demonstrations(scenario, generator)
    data = {"states": poses, "controls": actions}
    repair = verifier.repair(
        fitted(scenario, poses, actions, generator), folder / "repair", data=data, steps=600, timeout=3600
    )
    print("| Controller | Verdict | Invariant share of the free poses | RMS distance from the data | Runs that dock |")
    print("|---|---|---|---|---|")
    for name, result, fit in (
        ("fitted", repair.before, repair.fit_before),
        ("repaired", repair.after, repair.fit_after),
    ):
        fine = verifier.verify(result.scenario, verifier.Invariant(cells=CELLS))
        fine.save(folder / name)
        print(f"| {name} | {fine.verdict} | {fine.share:.1%} | {fit:.3f} | {docked(result.scenario, poses):.1%} |")
    return 0 if repair.success and not found else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1] if len(sys.argv) > 1 else "results/robot-study")))
