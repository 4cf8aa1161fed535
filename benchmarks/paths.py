"""Every loader, method and report, from Python and from the command line, on a small and a large random input.

Usage: paths.py [--seed N] [--policy FILE] [WORD ...]. The words choose rows by their labels. Python is timed with the
imports done and the kernels loaded, and a command as a whole process.
"""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from functools import cache, partial
from pathlib import Path

import inputs
import numpy as np
from measure import DEMO

import verifier
from closedloop.jit import working_clock

SMALL, WIDE = [16, 16], [256, 256]
OUT = Path("out")
TIMEOUT = 60


def loaders(loop, generator):
    """Each row is a label, and a function of `large` that gives the Python call and the command."""

    def scenario(large, **options):
        file = loop(**options) if large else loop(2, SMALL, inline=options.get("inline", False))
        return partial(verifier.load, file), ["check", file]

    def network(large, suffix):
        file = loop(12, [1024, 1024] if large else SMALL, suffix=suffix)
        return partial(verifier.load_network, file.with_suffix(suffix)), ["check", file]

    def module(large):
        made = inputs.as_module(inputs.network([12, *([1024, 1024] if large else SMALL), 2], generator))
        return partial(verifier.load_network, made), None

    def init(large):
        return None, ["init", loop(12, [1024, 1024] if large else SMALL).with_suffix(".onnx"), "--out", OUT / "x"]

    yield "scenario, inline matrix: 2; 200 states", partial(scenario, states=200, hidden=SMALL, inline=True)
    yield "scenario, `.npy` matrix: 2; 1,000 states", partial(scenario, states=1000, hidden=SMALL)
    for suffix in inputs.WRITERS:
        yield f"`{suffix}` network: 16×16; 1024×1024", partial(network, suffix=suffix)
    yield "torch module: 16×16; 1024×1024", module
    yield "`init`: 16×16; 1024×1024", init


def methods(loop):
    def row(name, small, large_):
        def make(large):
            (states, hidden), settings, options = large_ if large else small
            file, overrides = loop(states, hidden, **options), {f"methods.{name}.{k}": v for k, v in settings.items()}
            flags = [part for key, value in overrides.items() for part in ("--set", f"{key}={value}")]
            return solving(file, name, overrides), ["run", file, "--timeout", TIMEOUT, "--out", OUT, *flags, *named]

        named = ["--method", name] if name else []
        return make

    noisy, rate, tight = {"noisy": True}, {"rate": True}, {"room": (0.02, 1)}
    small, estimate = (2, SMALL), {"cells": 101, "prove": False}
    for label, name, *sizes in [
        ("no method: 2; 3 noisy states", None, (small, {}, noisy), ((3, WIDE), {}, noisy)),
        ("grid: 64²; 512² cells", "grid", (small, {"cells": 64}, noisy), ((2, WIDE), {"cells": 512}, noisy)),
        ("flowpipe: 2; 20 states, sampled", "flowpipe", (small, {}, rate), ((20, WIDE), {}, rate)),
        ("flowpipe: 2; 100 noisy states, both 16×16", "flowpipe", (small, {}, noisy), ((100, SMALL), {}, noisy)),
        ("falsify: 2; 20 states, sampled", "falsify", (small, {}, rate | tight), ((20, WIDE), {}, rate | tight)),
        ("polytope: 16²; 64² cells", "polytope", (small, {"cells": 16}, noisy), ((2, WIDE), {"cells": 64}, noisy)),
        ("levelset: 101²; 101³ nodes", "levelset", (small, estimate, {}), ((3, WIDE), estimate, {})),
        ("invariant: 128²; 100³ cells", "invariant", (small, {"cells": 128}, {}), ((3, WIDE), {"cells": 100}, {})),
        ("simulate: 2; 20 noisy states", "simulate", (small, {}, noisy), ((20, WIDE), {}, noisy)),
    ]:
        yield label, row(name, *sizes)


def solving(file, method, overrides=None):
    return lambda: verifier.verify(verifier.load(file, set=overrides), method, timeout=TIMEOUT)


def policies(wide):
    """Stable-Baselines3 policies on Pendulum: the bundled one, and one of the default size."""

    def make(large):
        file = DEMO.with_name("pendulum.yaml")
        overrides = {"controller.network.file": wide or trained_policy()} if large else {}
        flags = [part for key, value in overrides.items() for part in ("--set", f"{key}={value}")]
        return solving(file, None, overrides), ["run", file, "--timeout", TIMEOUT, "--out", OUT, *flags]

    yield "Stable-Baselines3 SAC on Pendulum: 32×32; 256×256", make


def trained_policy():
    script = DEMO.parent.parent / "studies" / "train_pendulum.py"
    subprocess.run([sys.executable, script, ".", "256"], check=True, capture_output=True)
    return "pendulum.onnx"


def reports(loop, generator):
    @cache
    def saved(kind, large):
        file, method = {
            "grid": lambda: (loop(2, SMALL, noisy=True), verifier.Grid(cells=1024 if large else 64)),
            "polytope": lambda: (loop(2, SMALL, noisy=True), verifier.Polytope(cells=48 if large else 12)),
            "tube": lambda: (loop(50 if large else 2, SMALL, rate=True), "flowpipe"),
            "witness": lambda: (loop(50 if large else 2, SMALL, rate=True, room=(0.02, 1)), "falsify"),
        }[kind]()
        result = verifier.verify(verifier.load(file), method, timeout=TIMEOUT)
        result.save(folder := file.with_suffix(""))
        return result, folder

    def on(kind, call, command=None):
        def make(large):
            result, folder = saved(kind, large)
            return partial(call, result, folder), command and [command[0], folder, *command[1:]]

        return make

    def study(name, *arguments, flags=(), **options):
        def make(large):
            file = loop(2, WIDE if large else SMALL, **options)
            return partial(getattr(verifier, name), file, *arguments, out=OUT), [name, file, *flags, "--out", OUT]

        return make

    def train(large):
        file = inputs.write_task(Path(f"task-{large}.yaml"), generator, 200_000 if large else 2000)
        data = file.with_suffix(".csv")
        return partial(verifier.train, file, out=OUT, data=data), ["train", file, "--data", data, "--out", OUT]

    def export(suffix):
        return on("polytope", lambda result, _: result.export(OUT / f"x{suffix}"), ["export", OUT / f"x{suffix}"])

    picture, cells = OUT / "runs.png", "64²; 1024² cells"
    yield f"`save`, with its picture: {cells}", on("grid", lambda result, _: result.save(OUT))
    yield f"`load_result`: {cells}", on("grid", lambda _, folder: verifier.load_result(folder))
    points = generator.uniform(-1, 1, (100_000, 2))
    yield f"`risk_at` 100,000 points: {cells}", on("grid", lambda result, _: result.risk_at(points))
    page = on("grid", lambda _, folder: verifier.load_comparison(folder).save(OUT), ["report", "--out", OUT])
    yield f"`report`: {cells}", page
    plot = on("tube", lambda result, _: result.plot_runs().savefig("runs.png"), ["plot", "--out", picture])
    yield "`plot`: 2; 50 states", plot
    yield "`replay`: 2; 50 states", on("witness", lambda result, _: result.replay(), ["replay", "--out", picture])
    yield "`export` as GraphML: 12²; 48² cells", export(".graphml")
    yield "`export` for Storm: 12²; 48² cells", export(".drn")
    yield "`compare`: 16×16; 256×256", study("compare", noisy=True)
    values = {"noise.x.std": np.linspace(0.02, 0.09, 8).tolist()}
    flags = ["--vary", "noise.x.std=0.02:0.09:8"]
    yield "`sweep` of 8: 16×16; 256×256", study("sweep", values, flags=flags, noisy=True)
    yield "`margin`: 16×16; 256×256", study("margin", noisy=True)
    yield "`train` from CSV: 2,000; 200,000 rows", train
    yield "`repair`: 16×16; 256×256", study("repair", noisy=True, room=(-0.6, 0.6))


def call_seconds(call):
    """The better of two calls, unless the first is too long for its imports to matter. Compiling is left out."""
    seconds = []
    while len(seconds) < 2 and sum(seconds) < 8:
        shutil.rmtree(OUT, ignore_errors=True)
        began = working_clock()
        result = call()
        seconds.append(working_clock() - began)
    return f"{min(seconds):.3f}" + (f" ({result.verdict})" if isinstance(result, verifier.Result) else "")


def command_seconds(arguments, **environment):
    shutil.rmtree(OUT, ignore_errors=True)
    began = time.perf_counter()
    command = [sys.executable, "-m", "verifier", *map(str, arguments)]
    ended = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if ended.returncode not in (0, 1, 3):
        raise RuntimeError(ended.stderr)
    return f"{time.perf_counter() - began:.2f}"


def first_runs():
    """With nothing in the caches of numba and matplotlib."""
    for name in ("navigation", "lane"):
        with tempfile.TemporaryDirectory() as empty:
            file = DEMO.with_name(f"{name}.yaml")
            seconds = command_seconds(["run", file, "--out", OUT], NUMBA_CACHE_DIR=empty, MPLCONFIGDIR=empty)
        print(f"| first run after installing: {name} | | {seconds} | | |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--policy", type=os.path.abspath, help="from `train_pendulum.py FOLDER 256`, to save training")
    parser.add_argument("words", nargs="*")
    options = parser.parse_args()
    warnings.simplefilter("ignore", DeprecationWarning)

    def loop(states, hidden, **choices):
        file = Path(f"loop-{len(list(Path().glob('loop-*.yaml')))}.yaml")
        return inputs.write_loop(file, np.random.default_rng(options.seed), states, hidden, **choices)

    def is_chosen(label):
        return not options.words or any(word in label for word in options.words)

    generator = np.random.default_rng(options.seed)
    print("| Path: small; large | Small: Python | command | Large: Python | command |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        rows = *loaders(loop, generator), *methods(loop), *policies(options.policy), *reports(loop, generator)
        for label, make in rows:
            if is_chosen(label):
                cells = []
                for call, command in map(make, (False, True)):
                    cells += [call_seconds(call) if call else "", command_seconds(command) if command else ""]
                print("|", " | ".join([label, *cells]), "|", flush=True)
        if is_chosen("first run"):
            first_runs()


if __name__ == "__main__":
    main()
