"""Verdicts and times of the automatic choice, as `verifier run FILE` makes it.

Usage: verdicts.py SCENARIO.yaml ... The solve is timed in a process whose kernels are loaded, and the command as a
whole process, with its imports and its picture.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import DEMO

import verifier

TIMEOUT = 600


def main():
    verifier.verify(verifier.load(DEMO.with_name("lane.yaml"), set={"disturbance.wind": [-1, 1]}))
    print("| Case | Verdict | Method | Pieces | Solve, s | Command, s |\n" + "|---" * 6 + "|")
    for path in map(Path, sys.argv[1:] or [DEMO.with_name("lane.yaml")]):
        result = verifier.verify(verifier.load(path), timeout=TIMEOUT)
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            options = ["--timeout", str(TIMEOUT), "--out", folder, "--exit-zero"]
            subprocess.run([sys.executable, "-m", "verifier", "run", path, *options], check=True, capture_output=True)
        cells = [
            f"{path.parent.name}/{path.stem}",
            result.verdict,
            result.method.name,
            result.finding.details.get("pieces", ""),
        ]
        print(
            "|",
            *(f"{cell} |" for cell in cells),
            f"{result.seconds:.2f} | {time.perf_counter() - began:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
