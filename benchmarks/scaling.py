"""How the grid's time and memory grow with cells × steps, and how long whole commands take."""

import subprocess
import sys
import tempfile
from functools import partial

from measure import DEMO, in_new_process, median_seconds, memory_gauge

import verifier


def run_grid(count, steps):
    scenario = verifier.load(DEMO, set={"property.horizon": steps})
    verifier.verify(verifier.load(DEMO, set={"noise.x.std": 2, "noise.y.std": 2}), verifier.Grid(cells=8))
    added = memory_gauge()
    return median_seconds(partial(verifier.verify, scenario, verifier.Grid(cells=count)), 3), added()


def main():
    print("| Cells per axis | Steps | Seconds | ns per cell and step | MB | Bytes per cell |\n" + "|---" * 6 + "|")
    for count, steps in ((256, 10), (256, 100), (512, 10), (810, 10), (810, 100), (2560, 10)):
        seconds, size = in_new_process(run_grid, count, steps)
        cost = seconds * 1e9 / (count**2 * steps)
        print(f"| {count} | {steps} | {seconds:.3g} | {cost:.0f} | {size:.0f} | {size * 1e6 / count**2:.0f} |")
    print()
    with tempfile.TemporaryDirectory() as folder:
        for arguments in (["--help"], ["check", DEMO], ["run", DEMO, "--out", folder]):
            command = partial(
                subprocess.run, [sys.executable, "-m", "verifier", *arguments], check=True, capture_output=True
            )
            print(f"verifier {arguments[0]}: {median_seconds(command, 3):.2f} s")


if __name__ == "__main__":
    main()
