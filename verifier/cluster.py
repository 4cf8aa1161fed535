"""Work on a Dask cluster. Tasks carry their inputs and return their outputs, so workers share no files."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import partial
from typing import Any

from closedloop.errors import ScenarioError
from closedloop.jit import THREADS
from closedloop.method import Budget, Progress

Scheduler = Any
"""A Dask scheduler's address, a `distributed.Client`, or None to work here."""


@contextmanager
def connect(scheduler: Scheduler) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError:
        raise ScenarioError('a scheduler needs Dask. Install the extra: pip install ".[cluster]"') from None
    if isinstance(scheduler, Client):
        with scheduler.as_current():
            yield scheduler
        return
    if not isinstance(scheduler, str) or not scheduler.strip():  # Dask would start a cluster of its own
        raise ScenarioError("a scheduler is an address such as tcp://host:8786, or a Dask client.")
    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise ScenarioError(
            f"cannot reach a scheduler at {scheduler}: {error}. Start one with `dask scheduler`."
        ) from None
    with client, client.as_current():
        yield client


def completed[Key, Outcome](
    client: Any, function: Callable[..., Outcome], items: Mapping[Key, object], *arguments: object
) -> Iterator[tuple[Key, Outcome | BaseException]]:
    """Each item's outcome, or what it raised, as soon as there is one. A lost worker's tasks run again elsewhere."""
    from distributed import as_completed

    futures = {_submit(client, function, item, *arguments): key for key, item in items.items()}
    for future in as_completed(list(futures)):
        try:
            outcome = future.result()
        except Exception as error:
            outcome = error
        yield futures.pop(future), outcome
        future.release()


@contextmanager
def budget_for(scheduler: Scheduler, seconds: float | None, progress: Progress | None) -> Iterator[Budget]:
    if scheduler is None:
        yield Budget(seconds, progress)
    else:
        with connect(scheduler) as client:
            yield _ClusterBudget(client, seconds, progress)


class _ClusterBudget(Budget):
    """Spreads a method's `map` over the cluster."""

    def __init__(self, client: Any, seconds: float | None, progress: Progress | None) -> None:
        super().__init__(seconds, progress)
        self._client = client
        self.workers = max(sum(client.nthreads().values()), 1)

    def map[Item, Outcome](self, function: Callable[[Item, Budget], Outcome], items: Sequence[Item]) -> list[Outcome]:
        from distributed import wait

        if len(items) < 2:
            return super().map(function, items)
        futures = [_submit(self._client, _within, item, function, self.seconds_left) for item in items]
        try:
            while not all(future.done() for future in futures):
                self.check()
                with suppress(TimeoutError):
                    wait(futures, timeout=0.1)
            return [future.result() for future in futures]
        finally:
            self._client.cancel(futures)


def _within[Item, Outcome](item: Item, function: Callable[[Item, Budget], Outcome], seconds: float) -> Outcome:
    return function(item, Budget(seconds))


def _submit(client: Any, function: Callable[..., object], *arguments: object) -> Any:
    # As one opaque callable, since Dask would take the arguments' tuples and dataclasses apart.
    return client.submit(_on_one_thread, partial(function, *arguments), pure=False)


def _on_one_thread[Outcome](task: Callable[[], Outcome]) -> Outcome:
    """A worker runs as many tasks as it has threads, so each keeps to one."""
    context = copy_context()
    context.run(THREADS.set, 1)
    return context.run(task)
