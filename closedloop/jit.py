"""The one kernel decorator, and the threads that run kernels.

Kernels release the GIL and run on a plain thread pool. Unlike numba's own threading layers, that
survives a fork and calls from several threads, and it lets Ctrl-C and deadlines in between chunks.
"""

import gc
import hashlib
import inspect
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event

THREADS: ContextVar[int] = ContextVar("threads", default=numba.config.NUMBA_NUM_THREADS)
_SHORTEST_CHUNK_NS = 1e5  # below this, waking a thread costs more than it saves
_LONGEST_CHUNK_NS = 2e7


class _Compiling(event.Listener):  # type: ignore[misc]
    """Times compilation, and keeps the cycle collector out of it, where it would take a fifth of the time."""

    seconds, _depth = 0.0, 0  # numba's lock guards these

    def on_start(self, _: event.Event) -> None:
        self._depth += 1
        if self._depth == 1:
            self._began, self._collects = time.monotonic(), gc.isenabled()
            gc.disable()

    def on_end(self, _: event.Event) -> None:
        self._depth -= 1
        if not self._depth:
            self.seconds += time.monotonic() - self._began
            if self._collects:
                gc.enable()


event.register("numba:compile", _compiling := _Compiling())


def working_clock() -> float:
    """Seconds that leave out compilation, so that the first run gets as far as any other within a time limit."""
    return time.monotonic() - _compiling.seconds


@cache
def _source_hash(folder: Path) -> str:
    sources = (path.read_bytes() for path in sorted(folder.glob("*.py")))
    return hashlib.sha256(b"".join(text for text in sources if b"closedloop.jit" in text)).hexdigest()[:8]


def _compile[Function: Callable[..., Any]](
    function: Function, fastmath: bool | set[str], **options: bool | str
) -> Function:
    # numba's cache misses a change to a callee in another file, so the name carries the callees' hash.
    for folder in (Path(__file__).parent, Path(inspect.getfile(function)).parent):
        function.__qualname__ += "_" + _source_hash(folder)
    # fastmath is always given: a callee without it would inherit its first caller's.
    compiled = numba.njit(nogil=True, error_model="numpy", fastmath=fastmath, no_cfunc_wrapper=True, **options)(
        function
    )
    if not numba.config.DISABLE_JIT:
        with suppress(RuntimeError):  # no cache folder is writable
            compiled.enable_caching()
    return compiled


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile with strict IEEE arithmetic. A kernel called from Python fills `out` and returns nothing."""
    return _compile(function, False)


def kernel_part[Function: Callable[..., Any]](function: Function) -> Function:
    """A large part of one `kernel`, compiled within it. Apart, all that it calls would be optimised once more."""
    return _compile(function, False, inline="always")


def dot_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile sums of products, whose error bound holds in any order and with fused operations."""
    return _compile(function, {"contract", "reassoc"})


def fused_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile loops over slices, whose operations may be fused but keep their order. The kernel cannot allocate.

    In return a slice is free. Otherwise each one costs an atomic reference count, for which the threads contend.
    """
    return _compile(function, {"contract"}, _nrt=False)


def stencil_formula[Function: Callable[..., Any]](function: Function) -> Function:
    """A part of a `fused_kernel`'s loop body. It is always inlined, as a call would keep the loop scalar."""
    return _compile(function, {"contract"}, _nrt=False, forceinline=True)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool a process: a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, thread_name_prefix="kernel")


def run_threaded(
    function: Callable[..., None],
    count: int,
    *arguments: object,
    item_ns: float,
    check: Callable[[], None] | None = None,
) -> None:
    """Call `function(start, stop, *arguments)` on chunks that cover range(count).

    `item_ns` is a rough time for one item. `check` runs before each chunk and may raise to stop the work.
    """
    threads = THREADS.get()
    chunk_ns = min(max(count * item_ns / (4 * threads), _SHORTEST_CHUNK_NS), _LONGEST_CHUNK_NS)
    chunk = max(1, int(chunk_ns / item_ns))
    starts = iter(range(0, count, chunk))

    def work() -> None:
        for start in starts:
            if check:
                check()
            function(start, min(start + chunk, count), *arguments)

    helpers = [_pool(os.getpid()).submit(work) for _ in range(min(threads, count // chunk) - 1)]
    try:
        work()
    finally:
        for _ in starts:  # leave the helpers nothing more to take
            pass
        for helper in helpers:
            if not helper.cancel():
                helper.result()
