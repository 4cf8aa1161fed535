"""Running a study's jobs, here or on a cluster, and keeping each as it finishes."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from closedloop.errors import ScenarioError, shorten
from closedloop.memory import PeakMemory
from closedloop.method import Method, Progress
from verifier.cluster import Scheduler, completed, connect
from verifier.folders import check_writable
from verifier.scenario import Scenario, load
from verifier.solve import check_timeout, verify
from verifier.store import load_result
from verifier.study.comparison import FILES, SUMMARY, run_folder
from verifier.study.row import Row

type Source = Scenario | str | os.PathLike[str]


def scenario_of(source: Source) -> Scenario:
    return source if isinstance(source, Scenario) else load(source)


@dataclass(frozen=True, eq=False)
class Job:
    row: Row
    scenario: Scenario
    method: Method | None


@dataclass(frozen=True)
class Runner:
    timeout: float | None
    """For each run."""
    out: str | os.PathLike[str] | None
    scheduler: Scheduler
    progress: Progress | None

    def __post_init__(self) -> None:
        check_timeout(self.timeout)
        if self.out is not None:
            check_writable(Path(self.out), FILES, SUMMARY)

    def run(self, jobs: Sequence[Job]) -> list[Row]:
        """A job that fails gives a row that says why. Runs that `out` holds already are not done again."""
        rows = {index: row for index, job in enumerate(jobs) if (row := self._kept(job.row))}
        for index, row in self._finish({index: job for index, job in enumerate(jobs) if index not in rows}, len(jobs)):
            if row.result and self.out is not None:
                row.result.save(run_folder(Path(self.out), row), picture=False)
            rows[index] = row
        return [rows[index] for index in range(len(jobs))]

    def _kept(self, row: Row) -> Row | None:
        if self.out is not None and (folder := run_folder(Path(self.out), row)).exists():
            with suppress(ScenarioError):
                result = load_result(folder)
                if not result.stopped or (self.timeout is not None and result.seconds >= self.timeout):
                    return replace(row, result=result)
        return None

    def _finish(self, jobs: dict[int, Job], total: int) -> Iterator[tuple[int, Row]]:
        report, done = self.progress or (lambda task, share: None), total - len(jobs)
        if self.scheduler is None:
            for count, (index, job) in enumerate(jobs.items(), start=done):
                report(f"run {count + 1} of {total}: {shorten(job.row.label)}", count / total)
                yield index, _run(job, self.timeout)
            return
        with connect(self.scheduler) as client:
            report(f"{done} of {total} runs done", done / total)
            for count, (index, outcome) in enumerate(completed(client, _run, jobs, self.timeout), start=done + 1):
                yield index, outcome if isinstance(outcome, Row) else _failed(jobs[index].row, outcome)
                report(f"{count} of {total} runs done", count / total)


def _run(job: Job, timeout: float | None) -> Row:
    try:
        with PeakMemory() as memory:
            result = verify(job.scenario, job.method, timeout=timeout)
    except ScenarioError as error:
        return replace(job.row, problem=error.problem[0].upper() + error.problem[1:])
    except Exception as error:
        return _failed(job.row, error)
    return replace(job.row, result=replace(result, megabytes=memory.added / 1e6))


def _failed(row: Row, error: BaseException) -> Row:
    return replace(row, problem=f"Failed with {type(error).__name__}: {shorten(error, 300)}")
