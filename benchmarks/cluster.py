"""A 20-point sweep on one Dask worker and on two, each a process with one thread."""

import time

import numpy as np
from distributed import Client, LocalCluster
from measure import DEMO

import verifier


def seconds_with(workers):
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=workers, **options) as cluster, Client(cluster) as client:
        verifier.sweep(
            DEMO, {"noise.x.std": np.linspace(0.1, 0.2, 8)}, method=verifier.Grid(cells=128), scheduler=client
        )
        began = time.perf_counter()
        verifier.sweep(
            DEMO, {"noise.x.std": np.linspace(0.05, 0.15, 20)}, method=verifier.Grid(cells=512), scheduler=client
        )
        return time.perf_counter() - began


if __name__ == "__main__":
    one, two = seconds_with(1), seconds_with(2)
    print(f"One worker: {one:.1f} s. Two workers: {two:.1f} s, {one / two:.2f} times as fast.")
