"""The bundled examples of modes, time, lost packets, random starts and angles, against simulations written apart."""

import numpy as np
import onnxruntime
import pytest
from support import ROOT

import verifier
from closedloop.montecarlo import binomial_interval
from verifier import Grid, verify

RUNS = 400_000


def two_modes(start, generator):
    files = (ROOT / "scenarios" / f"two-modes-{name}.onnx" for name in ("empty", "loaded"))
    networks, (x, v, loaded) = list(map(onnxruntime.InferenceSession, files)), np.tile(start, (RUNS, 1)).T
    for _ in range(12):
        state = {"state": np.column_stack([x, v]).astype(np.float32)}
        light, heavy = (np.tanh(network.run(None, state)[0][:, 0]) for network in networks)
        x, v = generator.normal(x + v / 4, 0.08), generator.normal(v + np.where(loaded, heavy, 3 * light) / 4, 0.15)
        loaded = (loaded == 1) ^ (generator.random(RUNS) < 0.1)
        yield (abs(x) > 0.65) | (abs(v) > 1.3)


def moving_obstacle(start, generator):
    x, y = start
    for t in range(10):
        x = generator.normal(x + np.clip(0.15 * t - 0.45 - x / 2, -0.5, 0.5), 0.08, RUNS)
        y = generator.normal(0.7 * y, 0.08, RUNS)
        yield ((abs(x) <= 0.3) & (abs(y - 0.3 * (t - 0.2)) <= 0.6)) | (abs(x - 0.1) > 2.1) | (abs(y) > 0.7)


def lost_packets(start, generator):
    x, u = start
    for _ in range(20):
        u = np.where(generator.random(RUNS) < 0.2, u, -np.tanh(0.8 * x))
        x = generator.normal(1.1 * x + u, 0.1)
        yield abs(x) > 1


def random_start(start, generator):
    gap, speed = generator.normal(12, 1, RUNS), generator.uniform(5, 8, RUNS)
    for _ in range(6):
        braking = np.clip(1.5 * speed - gap / 2 + 1, 0, 4)
        gap, speed = generator.normal(gap - speed / 2, 0.15), generator.normal(speed - braking / 2, 0.2)
        yield (abs(gap - 9) > 9) | (abs(speed - 3.5) > 5.5)


def heading(start, generator):
    offset, error = start[0], start[1] % (2 * np.pi) - np.pi
    for _ in range(15):
        turn = -0.4 * np.tanh(2 * np.sin(error) + 1.5 * offset)
        offset, error = (
            generator.normal(offset + np.sin(error) / 2, 0.1, RUNS),
            generator.normal(error + turn, 0.2, RUNS),
        )
        yield (abs(offset) > 1) | (abs(error) > 1.1)


@pytest.mark.parametrize("failures", [two_modes, moving_obstacle, lost_packets, random_start, heading])
def test_the_bounds_are_within_a_tenth_of_each_other_around_a_long_simulation(failures):
    result = verify(verifier.load(ROOT / "scenarios" / f"{failures.__name__.replace('_', '-')}.yaml"))
    failed = np.any(list(failures(result.finding.start, np.random.default_rng(0))), axis=0)
    least, most = binomial_interval(int(failed.sum()), RUNS, 0.99)
    assert result.verdict == "safe" and result.risk.lower >= 0.9 * result.risk.upper
    assert result.risk.lower <= most and least <= result.risk.upper


@pytest.mark.parametrize("arc", [{}, {"domain.heading": ["course - 1.1", "course + 1.1"]}])
def test_turning_a_scenario_across_the_seam_changes_nothing(arc):
    risks, maps = [], []
    for course in (0, np.pi, -2.5, 8.5):
        changes = {"constants.course": course, "property.horizon": 8, **arc}
        result = verify(verifier.load(ROOT / "scenarios" / "heading.yaml", set=changes), Grid(cells=(64, 128)))
        assert result.verdict == "safe"
        risks.append(result.risk)
        maps.append(result.risk_at([[0.3, course + 0.8 + 2 * np.pi * turns] for turns in (-2, 0, 1)]))
    lower, upper = np.transpose(risks)
    assert max(np.ptp(lower), np.ptp(upper)) < 0.1 * np.min(upper - lower)
    lower, upper = np.swapaxes(maps, 0, 1)
    assert max(np.ptp(lower), np.ptp(upper)) < 0.25 * np.min(upper - lower)
