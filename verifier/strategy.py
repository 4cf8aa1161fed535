"""Which methods run, in what order, and how their findings add up."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from closedloop.errors import ScenarioError, UnsupportedError, shorten
from closedloop.falsify import Falsify
from closedloop.jit import working_clock
from closedloop.method import Budget, Claim, Finding, Method
from verifier.methods import preferred_method
from verifier.scenario import Scenario

_HEAD_START = 4, 3.0
"""The findings, and the seconds, for which the most promising prover has the machine to itself."""


@dataclass(eq=False)
class Attempt:
    """A method at work."""

    method: Method
    findings: Iterator[Finding]
    required: bool = False
    """Whether the user asked for it. Then it runs to its end, and its refusal is an error."""
    finding: Finding = field(init=False)
    turns: int = 0
    seconds: float = 0.0
    is_over: bool = False

    def __post_init__(self) -> None:
        self.finding = Finding(0.0, 1.0, self.method.claim)


class Strategy:
    """Methods take turns, one finding at a time, and the one that has had the least time goes next."""

    def __init__(self, scenario: Scenario, method: Method | str | None, budget: Budget) -> None:
        self.scenario, self.budget = scenario, budget
        self.attempts: list[Attempt] = []
        self.refusals: list[str] = []
        self._noiseless = not scenario.is_random
        if isinstance(method, str):
            method = self._preferred(method)
        elif method is not None and not isinstance(method, Method):
            raise ScenarioError(f"a method is a name or an object such as `Grid()`, not `{shorten(method)}`.")
        self._named = method or (self._preferred("levelset") if scenario.loop.control else None)

    def run(self) -> None:
        if self._named:
            named = self._start(self._named, required=True)
            if not self._named.seeks_proof or self.scenario.loop.control:
                self._take_turns([named])
                return
            while not named.is_over:
                self._turn(named)
        loop = self.scenario.loop
        is_small = len(loop.states) - len(loop.discrete) <= 3
        grid_first = not self._noiseless and not loop.continuous and is_small
        if self._noiseless:
            search = self._start(self._preferred("falsify"))
            self._turn(search)
        provers = ["grid", "flowpipe"] if grid_first else ["flowpipe", "grid"]
        if self._noiseless and self.scenario.property.unbounded:
            provers.insert(0, "invariant")
        elif self._noiseless and self.scenario.domain and (is_small or not self._is_unset("invariant")):
            provers.append("invariant")
        # Settings in the file ask for that method, so it goes first.
        self._take_turns([self._start(self._preferred(name)) for name in sorted(provers, key=self._is_unset)])
        learned = self.bounds != (0, 1) or any(attempt.finding.arrays for attempt in self.attempts)
        if not self._named and not learned and not (self._noiseless and self.attempts):
            self._take_turns([self._start(self._preferred("simulate"), required=True)])

    def _is_unset(self, name: str) -> bool:
        return name not in self.scenario.methods

    def _has_settings(self, attempt: Attempt) -> bool:
        return attempt.method is self.scenario.methods.get(attempt.method.name)

    def _preferred(self, name: str) -> Method:
        return preferred_method(self.scenario, name)

    def _start(self, method: Method, required: bool = False) -> Attempt:
        def findings() -> Iterator[Finding]:
            method.check_fit(self.scenario)
            yield from method.solve(self.scenario, self.budget)

        self.attempts.append(Attempt(method, findings(), required))
        return self.attempts[-1]

    def _take_turns(self, started: list[Attempt]) -> None:
        leader = started[0]
        while going := [attempt for attempt in self.attempts if self._is_wanted(attempt)]:
            others = [attempt for attempt in going if attempt not in started]  # searches for a witness
            ahead = leader.required or leader.turns < _HEAD_START[0] or leader.seconds < _HEAD_START[1]
            if leader in going and ahead:
                behind = (other for other in others if other.seconds < leader.seconds - 0.5 or not other.turns)
                self._turn(next(behind, leader))
            else:
                self._turn(min(going, key=lambda attempt: attempt.seconds))

    def _is_wanted(self, attempt: Attempt) -> bool:
        if attempt.is_over:
            return False
        if attempt.required or self._has_settings(attempt):
            return self.witness is None
        if self._is_settled():
            return (
                self._noiseless and self.bounds[0] > 0 and self.witness is None and isinstance(attempt.method, Falsify)
            )
        # With no limit to settle, one method that finishes with useful bounds is enough.
        lower, upper = self.bounds
        return self.scenario.property.max_risk is not None or not (
            any(other.is_over and other.turns for other in self.attempts) and upper - lower <= max(0.1 * upper, 2e-9)
        )

    def _is_settled(self) -> bool:
        return self.scenario.property.is_settled_by(*self.bounds)

    def _turn(self, attempt: Attempt) -> None:
        began = working_clock()
        try:
            attempt.finding = next(attempt.findings)
            attempt.turns += 1
        except StopIteration:
            attempt.is_over = True
            return
        except ScenarioError as error:
            if attempt.required or not isinstance(error, UnsupportedError):
                place = self.scenario.places[attempt.method.name if self._has_settings(attempt) else ""]
                raise type(error)(str(error), place) from None
            self.attempts.remove(attempt)
            self.refusals.append(str(error)[0].upper() + str(error)[1:])
            return
        finally:
            attempt.seconds += working_clock() - began
        suspects = attempt.finding.suspects
        wants_witness = attempt.method.claim == Claim.PROVED or attempt.method.seeks_proof
        if self._noiseless and wants_witness and suspects is not None and len(suspects):
            search = Falsify(seed=len(self.attempts))
            self.attempts.append(Attempt(search, search.solve(self.scenario, self.budget, suspects)))

    @property
    def _proofs(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.finding.claim == Claim.PROVED]

    @property
    def bounds(self) -> tuple[float, float]:
        """The intersection of all that is proved."""
        findings = [attempt.finding for attempt in self._proofs]
        return max([0.0, *(found.lower for found in findings)]), min([1.0, *(found.upper for found in findings)])

    @property
    def witness(self) -> Attempt | None:
        return next((attempt for attempt in self._proofs if attempt.finding.witness), None)

    def outcome(self) -> tuple[Method, Finding]:
        """The method that was asked for or that did the most, and its finding with all that is proved."""
        if not self.attempts:  # stopped before the first had begun
            method = self._named or self._preferred("grid")
            return method, Finding(0.0, 1.0, method.claim)
        asked = (attempt for attempt in self.attempts if attempt.turns and self._has_settings(attempt))
        required = (attempt for attempt in self.attempts if attempt.required)
        main = next(required, None) or next(asked, None) or min(self.attempts, key=self._rank)
        finding, (lower, upper) = main.finding, self.bounds
        if main.method.claim == Claim.PROVED or self._is_settled():
            finding = replace(finding, lower=lower, upper=upper, claim=Claim.PROVED, confidence=None)
        if found := self.witness:
            finding = replace(finding, witness=found.finding.witness, start=found.finding.start)
        limits = [main.finding.limit, *(attempt.finding.limit for attempt in self.attempts), *self.refusals]
        return main.method, replace(finding, limit=" ".join(dict.fromkeys(filter(None, limits))))

    def _rank(self, attempt: Attempt) -> tuple[bool, float, bool, bool]:
        found = attempt.finding
        decisive = self.scenario.property.is_settled_by(found.lower, found.upper)
        return not decisive, found.upper - found.lower, isinstance(attempt.method, Falsify), not found.arrays

    def summary(self) -> list[dict[str, object]]:
        """What each method found, for the result's record. The searches for a witness count as one."""
        rows: dict[str, dict[str, object]] = {}
        for attempt in sorted(self.attempts, key=lambda attempt: attempt.finding.lower):
            if attempt.turns:
                name, found = attempt.method.name, attempt.finding
                seconds = sum(other.seconds for other in self.attempts if other.method.name == name)
                risk = {"lower": found.lower, "upper": found.upper}
                rows[name] = {"method": name, "claim": found.claim.value, "risk": risk, "seconds": seconds}
        return list(rows.values())
