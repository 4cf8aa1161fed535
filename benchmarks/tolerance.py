"""The risk to 5% on two states, the gap on six, and the verdicts on three and four.

Usage: tolerance.py [FOLDER]. The folder holds the noisy reference cases; without it only our scenarios run.
"""

import sys
from pathlib import Path

import numpy as np
from measure import DEMO, in_new_process, memory_gauge

import verifier

RISKS = {
    "navigation": 0.00479,
    "navigation-rare": 5.9e-10,
    "navigation-reach": 0.0150,
    "pendulum": 0.000614,
    "ground-robot": 0.000453,
    "ground-robot-buggy": 0.673,
    "double-integrator": 0.159,
}
"""Estimates by quadrature, good to about 1%."""


def solve(path, method):
    """The table's cells for a solve, and the mean gap over the domain."""
    scenario, added = verifier.load(path), memory_gauge()
    result = verifier.verify(scenario, method, timeout=600)
    points = np.random.default_rng(0).uniform(
        scenario.domain.low, scenario.domain.high, (20_000, len(scenario.domain.low))
    )
    gap = np.diff(result.risk_at(points), axis=0).mean()
    cells = " × ".join(map(str, result.finding.details["cells"]))
    bounds = f"{result.risk.lower:.4g} to {result.risk.upper:.4g}"
    return f"{bounds} | {result.verdict.value} | {cells} | {result.seconds:.1f} | {added():.0f}", gap


def heading(second):
    print(f"\n| Case | {second} | Bounds | Verdict | Cells | Seconds | MB |\n" + "|---" * 7 + "|")


def main():
    verifier.verify(verifier.load(DEMO), verifier.Grid())  # compiles the kernels
    if len(sys.argv) > 1:
        folder = Path(sys.argv[1])
        heading("Reference risk")
        for name, risk in RISKS.items():
            row, _ = in_new_process(solve, folder / f"{name}.yaml", verifier.Grid(tolerance=0.05))
            print(f"| {name} | {risk:g} | {row} |")
        heading("Mean gap over the domain")
        row, gap = in_new_process(solve, folder / "linear-6d.yaml", verifier.Grid(cells=10))
        print(f"| linear-6d | {gap:.2g} | {row} |")
    heading("Simulated risk, max_risk")
    for name in ("car", "cart-pole"):
        scenario = verifier.load(path := DEMO.with_name(f"{name}.yaml"))
        runs = verifier.verify(scenario, verifier.Simulate(runs=200_000)).finding.details
        row, _ = in_new_process(solve, path, verifier.Grid())
        print(f"| {name} | {runs['failures'] / runs['runs']:.2g}, {scenario.property.max_risk:g} | {row} |")


if __name__ == "__main__":
    main()
