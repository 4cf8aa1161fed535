"""Against a real scheduler and two worker processes on loopback."""

import json
import os
import socket
import subprocess
import sys

import pytest
from distributed import Client
from support import DEMO, scenario_of

import verifier

DASK = [sys.executable, "-m", "dask"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
VALUES = {"noise.x.std": [round(0.05 + step / 200, 3) for step in range(20)]}
GRID = verifier.Grid(cells=128)


class Cluster:
    def __init__(self, folder):
        file = folder / "scheduler.json"
        options = ["--host", "127.0.0.1", "--port", "0", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        self.folder, self.workers = folder, []
        self.scheduler = subprocess.Popen([*DASK, "scheduler", *options, "--scheduler-file", file], **QUIET)
        self.client = Client(scheduler_file=file, timeout=60, set_as_default=False)
        self.address = json.loads(file.read_text())["address"]

    def top_up(self):
        """Workers run in a folder of their own, where no scenario file is."""
        options = [
            "--host",
            "127.0.0.1",
            "--nthreads",
            "1",
            "--no-nanny",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        ]
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) < 2:
            self.workers.append(subprocess.Popen([*DASK, "worker", self.address, *options], cwd=self.folder, **QUIET))
        self.client.wait_for_workers(2, timeout=60)

    def close(self):
        self.client.close()
        for process in (*self.workers, self.scheduler):
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    yield cluster
    cluster.close()


@pytest.fixture
def cluster(started):
    started.top_up()
    return started


@pytest.fixture(scope="module")
def local_risks():
    return [result.risk for result in verifier.sweep(DEMO, VALUES, method=GRID).results]


def test_a_sweep_gives_the_local_results_though_a_worker_is_killed(cluster, local_risks):
    def kill_one(task, share):
        if task.startswith("5 of"):
            cluster.workers[0].kill()
            cluster.workers[0].wait()

    sweep = verifier.sweep(os.path.relpath(DEMO), VALUES, method=GRID, scheduler=cluster.address, progress=kill_one)
    assert [result.risk for result in sweep.results] == local_risks


def test_killing_the_client_loses_no_finished_run(cluster, local_risks, tmp_path):
    vary = "noise.x.std=" + ",".join(map(str, VALUES["noise.x.std"]))
    options = ["--vary", vary, "--method", "grid", "--set", "methods.grid.cells=128", "--scheduler", cluster.address]
    command = [sys.executable, "-m", "verifier", "sweep", DEMO, *options, "--out", tmp_path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as client:
        next(line for line in client.stderr if line.startswith("6 of"))
        client.kill()
    kept = {path: path.read_bytes() for path in tmp_path.glob("runs/[!.]*/result.json")}
    assert len(kept) >= 6
    subprocess.run(command, check=True, **QUIET)
    assert all(path.read_bytes() == content for path, content in kept.items())
    assert [result.risk for result in verifier.load_comparison(tmp_path).results] == local_risks


def tasks_run(cluster):
    return sum(cluster.client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_flowpipe_pieces_are_shared_out(cluster):
    scenario = scenario_of({"x": "-y", "y": "x"}, "x*x + y*y <= 1", 1, kind="rate", stay="x*x + y*y <= 1.1")
    before = tasks_run(cluster)
    assert verifier.verify(scenario, "flowpipe", scheduler=cluster.client).verdict == "safe"
    assert tasks_run(cluster) >= before + 2


@pytest.mark.parametrize("settings", [{}, {"solver": "milp", "precision": 1e-5, "solver_seconds": 2}])
def test_polytope_caps_are_shared_out(cluster, settings):
    scenario = scenario_of(
        {"x": "relu(x + y) - abs(y)", "y": "y/2"},
        {"x": 0, "y": 0},
        3,
        std={"x": 0.2, "y": 0.2},
        domain={"x": [-1, 1], "y": [-1, 1]},
        stay="domain",
    )
    before, method = tasks_run(cluster), verifier.Polytope(cells=5, **settings)
    shared = verifier.verify(scenario, method, scheduler=cluster.address)
    assert shared.risk == pytest.approx(verifier.verify(scenario, method).risk, abs=0.01)
    assert tasks_run(cluster) >= before + 2


def test_a_time_limit_holds_on_a_cluster(cluster):
    scenario = scenario_of({"x": "-y", "y": "x"}, "x*x + y*y <= 1", 1, kind="rate", stay="x*x + y*y <= 1 + 1e-9")
    assert verifier.verify(scenario, "flowpipe", scheduler=cluster.address, timeout=1.5).stopped == "timeout"


@pytest.mark.parametrize("address", ["", "nonsense://127.0.0.1:1"])
def test_a_bad_address_is_bad_input(address):
    with pytest.raises(verifier.ScenarioError, match="scheduler"):
        verifier.verify(verifier.load(DEMO), scheduler=address)


def test_the_default_opens_no_socket(monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    assert verifier.compare(DEMO, [GRID]).results
