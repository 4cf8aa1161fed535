"""Clocks and memory gauges shared by the benchmarks."""

import multiprocessing
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

DEMO = Path(__file__).parent.parent / "scenarios" / "navigation.yaml"


def median_seconds(function, repeats=7):
    time.sleep(0.3)  # BLAS threads spin for a while after their last job
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


def memory_gauge():
    """A function that gives the megabytes by which the process's peak exceeds its size now."""
    before = psutil.Process().memory_info().rss
    unit = 1 if sys.platform == "darwin" else 1024
    return lambda: (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit - before) / 1e6


def in_new_process(function, *arguments):
    """So that one measurement's peak memory does not hide the next one's."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
