"""Choosing a method, and running it against the clock."""

import time
from numbers import Real

from closedloop.errors import ScenarioError, UnsupportedError, shorten
from closedloop.method import Budget, Finding, Method, OutOfTime, Progress
from verifier import __version__
from verifier.methods import make_method, result_type
from verifier.result import Result
from verifier.scenario import Scenario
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
) -> Result:
    """Bound the scenario's risk. After `timeout` seconds, the best bounds so far are the answer.

    A method given by name takes the settings that the scenario prefers. With none, the first that fits is used.
    `progress(task, share)` is called as the work goes on.
    """
    if not isinstance(scenario, Scenario):
        raise ScenarioError("`verify` takes a scenario. Make one with `verifier.load` or `Scenario.from_dict`.")
    if timeout is not None and not (isinstance(timeout, Real) and timeout >= 0):
        raise ScenarioError(f"the timeout must be a number of seconds, 0 or more, but is `{shorten(timeout)}`.")
    began, budget = time.perf_counter(), Budget(timeout, progress)
    notes: list[str] = []
    stopped = None
    for chosen in _candidates(scenario, method):
        finding = Finding(0.0, 1.0, chosen.claim)
        try:
            chosen.check_fit(scenario)
            for better in chosen.solve(scenario, budget):
                finding = better
        except OutOfTime:
            stopped = "timeout"
            notes.append(f"The time limit of {timeout:g} s ran out; a longer one may narrow the bounds.")
        except KeyboardInterrupt:
            stopped = "interrupt"
            notes.append("The run was interrupted.")
        except ScenarioError as error:
            if method is None and isinstance(error, UnsupportedError):
                notes.append(f"No proof was tried: {error}")
                continue
            place = chosen.name if chosen is scenario.methods.get(chosen.name) else ""
            raise type(error)(str(error), scenario.places[place]) from None
        break
    verdict, reason = decide(scenario.property, finding, notes)
    seconds = time.perf_counter() - began
    result = result_type(chosen)(
        scenario, chosen, verdict, reason, finding, seconds, stopped, __version__, scenario.hashes
    )
    if stopped == "interrupt":
        raise Interrupted(result)
    return result


def _candidates(scenario: Scenario, method: Method | str | None) -> list[Method]:
    if isinstance(method, Method):
        return [method]
    if method is not None and not isinstance(method, str):
        raise ScenarioError(f"a method is a name or an object such as `Grid()`, not `{shorten(method)}`.")
    return [
        scenario.methods.get(name) or make_method(name, {})
        for name in (("grid", "simulate") if method is None else [method])
    ]
