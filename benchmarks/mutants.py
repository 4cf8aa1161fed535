"""Break lines that soundness rests on, one at a time in a copy of the source, and see which test fails.

Usage: mutants.py [WORD ...]. The words choose faults by their labels. The exit status is 1 if one goes unseen.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent

# The fault, its file, the right text, the wrong one, and the tests that should see it.
FAULTS = [
    ("verdict from the lower bound", "closedloop/specification.py",
     "(upper <= self.max_risk or lower > self.max_risk)", "(lower <= self.max_risk or upper > self.max_risk)", "cli"),
    ("arrival before failure", "closedloop/specification.py",
     "1.0, where=self.may_fail)", "1.0, where=self.may_fail & ~self.must_arrive)", "edges"),
    ("grid: arrival before failure", "abstraction/grid/values.py",
     "(fates.may_fail, kernels.FAILS)", "(fates.may_fail & ~fates.must_arrive, kernels.FAILS)", "edges"),
    ("inequality: swapped bounds", "closedloop/sets.py", "upper <= 0, lower > 0", "lower <= 0, upper > 0", "sets"),
    ("box: touching counts as outside", "closedloop/sets.py",
     "(end < low) | (start > high)", "(end <= low) | (start >= high)", "sets"),
    ("arc: no copy past the seam", "closedloop/periodic.py",
     "for copy in (-1, 0, 1):", "for copy in (0,):", "edges"),
    ("decision: a tie loses its branch", "closedloop/decisions.py",
     "np.where(self.ops == Op.LESS, lower >= most, lower > most)", "(lower >= most)", "edges"),
    ("network: remainder dropped", "closedloop/forms.py",
     "carried if earns_symbol else carried + radius", "carried", "enclose"),
    ("network: rounding dropped", "closedloop/forms.py", "rounding = (inputs + 8) * EPS", "rounding = 0.0", "enclose"),
    ("product: remainder dropped", "closedloop/relaxations.py", "radius_a * radius_b, lower", "0.0, lower", "enclose"),
    ("normal tail: swapped bounds", "closedloop/rounding.py",
     "max(below(tail, ulps), 0.0), min(above(tail, ulps), 1.0)",
     "min(above(tail, ulps), 1.0), max(below(tail, ulps), 0.0)", "rounding"),
    ("grid: curvature dropped", "abstraction/grid/kernels.py",
     "most += min(most * growth, _HESSIAN * curvature)", "pass", "lattice"),
    ("grid: tail dropped", "abstraction/grid/kernels.py",
     "loss, tail = allowances", "loss, tail = allowances[:4] + (0.0,)", "lattice grid*"),
    ("grid: image's remainder dropped", "abstraction/grid/expansion.py",
     "error = remainder[box, a] / stds[a]", "error = 0.0 / stds[a]", "taylor grid*"),
    ("grid: second-order tail dropped", "abstraction/grid/expansion.py",
     "margin + side * tail", "margin", "taylor"),
    ("grid: a read past an empty array", "abstraction/grid/expansion.py",
     "(added[box, side, 0] if added.size", "(added[box, side, 0] if len(added)", "cli"),
    ("flowpipe: tail dropped", "abstraction/flowpipe/randomness.py",
     "events * tail_bounds(self.reach)[1] if", "0.0 if", "edges"),
    ("flowpipe: boxed generators dropped", "closedloop/zonotope.py",
     "size += boxed[column] * abs(rows[axis, column])", "pass", "flowpipe*"),
    ("flow: linearisation error dropped", "closedloop/substep.py",
     "length * nominal, length * error", "length * nominal, 0.0", "flowpipe*"),
    ("flow: bulge between samples dropped", "closedloop/substep.py",
     "bulge = added + totals[1, i] * (1.0 + 1e-9)", "bulge = added", "edges"),
    ("witness: start outside the initial set", "closedloop/witness.py",
     "trials = trials[np.broadcast_to(inside, len(trials))]", "pass", "witness"),
    ("polytope: swapped caps", "abstraction/polytope/bellman.py",
     "upper[edge] if rise > 0.0 else lower[edge]", "lower[edge] if rise > 0.0 else upper[edge]", "polytope*"),
]  # fmt: skip


def first_failure(copy, tests):
    command = [sys.executable, "-m", "pytest", "-qx", *tests]
    run = subprocess.run(command, cwd=copy, env=os.environ | {"PYTHONPATH": str(copy)}, capture_output=True, text=True)
    found = re.search(r"^FAILED (tests/\S+?::\w+)", run.stdout, re.MULTILINE)
    if run.returncode and not found:
        raise RuntimeError(run.stdout + run.stderr)
    return found and found[1]


def main():
    unseen = 0
    print("| Fault | Caught by |\n|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(ROOT, Path(folder, "copy"), ignore=shutil.ignore_patterns(".*"))
        for label, name, right, wrong, tests in FAULTS:
            if sys.argv[1:] and not any(word in label for word in sys.argv[1:]):
                continue
            source = (copy / name).read_text()
            if source.count(right) != 1:
                raise RuntimeError(f"{name} no longer has `{right}` just once")
            (copy / name).write_text(source.replace(right, wrong))
            files = [path for pattern in tests.split() for path in sorted(copy.glob(f"tests/test_{pattern}.py"))]
            test = first_failure(copy, files)
            shutil.copy2(ROOT / name, copy / name)
            if test and first_failure(copy, [test]):
                raise RuntimeError(f"{test} fails without the fault too")
            unseen += not test
            print(f"| {label} | {test or 'NOTHING'} |", flush=True)
    sys.exit(bool(unseen))


if __name__ == "__main__":
    main()
