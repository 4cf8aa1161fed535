"""`verify`: a strategy run against the clock."""

import time
from numbers import Real

from closedloop.errors import ScenarioError, shorten
from closedloop.method import Method, OutOfTime, Progress
from verifier import __version__
from verifier.cluster import Scheduler, budget_for
from verifier.methods import result_type
from verifier.result import Result
from verifier.scenario import Scenario
from verifier.strategy import Strategy
from verifier.verdict import decide


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during `verify`. `result` holds the best bounds so far."""

    def __init__(self, result: Result) -> None:
        super().__init__(result.reason)
        self.result = result


def verify(
    scenario: Scenario,
    method: Method | str | None = None,
    *,
    timeout: float | None = None,
    progress: Progress | None = None,
    scheduler: Scheduler = None,
) -> Result:
    """Bound the scenario's risk. After `timeout` seconds, the best bounds so far are the answer.

    A method given by name takes the settings that the scenario prefers. With none, those that fit take turns until
    one can answer. `progress(task, share)` is called as the work goes on. With a Dask `scheduler`, flowpipe pieces
    and polytope caps are worked out on its cluster.
    """
    if not isinstance(scenario, Scenario):
        raise ScenarioError("`verify` takes a scenario. Make one with `verifier.load` or `Scenario.from_dict`.")
    check_timeout(timeout)
    stopped, notes = None, []
    with budget_for(scheduler, timeout, progress) as budget:
        began, strategy = time.perf_counter(), Strategy(scenario, method, budget)
        try:
            strategy.run()
        except OutOfTime:
            stopped, notes = "timeout", [f"The limit of {timeout:g} s ran out; a longer one may narrow the bounds."]
        except KeyboardInterrupt:
            stopped, notes = "interrupt", ["The run was interrupted."]
    chosen, finding = strategy.outcome()
    verdict, reason = decide(scenario.property, finding, notes)
    seconds = time.perf_counter() - began
    result = result_type(chosen)(
        scenario, chosen, verdict, reason, finding, seconds, stopped, __version__, scenario.hashes, strategy.summary()
    )
    if stopped == "interrupt":
        raise Interrupted(result)
    return result


def check_timeout(timeout: float | None) -> None:
    if timeout is not None and not (isinstance(timeout, Real) and timeout >= 0):
        raise ScenarioError(f"the timeout must be a number of seconds, 0 or more, but is `{shorten(timeout)}`.")
