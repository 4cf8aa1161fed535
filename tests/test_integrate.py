import numpy as np
import pytest

from closedloop.integrate import Integrator


def solve(rate, starts, constants, end, legs):
    """The states at `end`, and how often the rate was taken for the mean run."""
    counts = []

    def counted(states, times, held):
        counts.append(len(times))
        return rate(states, times, held)

    integrator, states = Integrator(counted, end / legs, lambda: None), starts[None]
    for leg in range(legs):
        states = integrator.advance(states, constants[None], end * leg / legs, end * (leg + 1) / legs)
    return states[0], sum(counts) / len(starts)


def test_each_run_keeps_its_own_time_and_constants():
    speeds = np.geomspace(0.1, 60, 40)
    found, _ = solve(lambda _, times, speed: speed * np.cos(speed * times), np.zeros(40), speeds, 2, 20)
    assert found == pytest.approx(np.sin(2 * speeds), abs=1e-6)


def test_a_run_at_a_switch_holds_up_no_other():
    starts = np.linspace(-2, 0, 2001)
    found, calls = solve(lambda x, *_: np.where(x > 0, 5.0, 2.0), starts, starts, 1, 100)
    assert found == pytest.approx(5 * (1 + starts / 2), abs=2e-3)
    assert calls < 1.3 * 7 * 100


def test_a_run_that_blows_up_spoils_no_other():
    starts = np.array([-1, 0.5, 3])
    found, _ = solve(lambda x, *_: x**2, starts, starts, 1, 10)
    assert found[:2] == pytest.approx([-0.5, 1]) and not np.isfinite(found[2])
