"""What every method takes and gives."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from numbers import Integral, Real
from typing import ClassVar

import numpy as np

from closedloop.arrays import Floats
from closedloop.errors import ScenarioError, UnsupportedError, shorten
from closedloop.jit import working_clock
from closedloop.memory import available_memory, gigabytes
from closedloop.scenario import Loop, Scenario
from closedloop.sets import Box

type Progress = Callable[[str, float], None]
"""Told the name of the work at hand, and the share of it that is done."""


class Claim(StrEnum):
    PROVED = "proved"
    STATISTICAL = "statistical"
    ESTIMATE = "estimate"


class OutOfTime(Exception):
    pass


class Budget:
    """The deadline and the progress callback. Methods check it about every 0.1 s."""

    workers = 1
    """How many items `map` works on at once."""

    def __init__(self, seconds: float | None = None, progress: Progress | None = None) -> None:
        self._deadline = math.inf if seconds is None else working_clock() + seconds
        self._progress = progress

    @property
    def seconds_left(self) -> float:
        return self._deadline - working_clock()

    def map[Item, Outcome](self, function: Callable[[Item, Budget], Outcome], items: Sequence[Item]) -> list[Outcome]:
        """Independent pieces of work, which a cluster may share. The function and the items must pickle."""
        return [function(item, self) for item in items]

    def check(self) -> None:
        if self.seconds_left <= 0:
            raise OutOfTime

    def report(self, task: str, done: float) -> None:
        self.check()
        if self._progress:
            self._progress(task, done)


@dataclass(frozen=True, eq=False)
class Witness:
    """A run that is proved to fail by its last time: (times,), (times, states) and (times − 1, disturbances).

    Row k of `disturbances` acts from times[k] to times[k + 1]. The start and the disturbances are exact, and the later
    states are integrated in floating point.
    """

    times: Floats
    states: Floats
    disturbances: Floats


@dataclass(frozen=True, eq=False)
class Finding:
    """Bounds on the scenario's risk, and what stands behind them."""

    lower: float
    upper: float
    claim: Claim
    limit: str = ""
    """Sentences on what keeps the bounds apart, and what to try."""
    confidence: float | None = None
    """For a statistical claim."""
    start: tuple[float, ...] | None = None
    """The worst start that was found."""
    witness: Witness | None = None
    suspects: Floats | None = None
    """(n, states) starts that may fail, for the witness search to try first."""
    details: Mapping[str, object] = field(default_factory=dict)
    """What the method chose or counted, as JSON values."""
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class Method(ABC):
    """A way to bound the risk. Its fields are its settings."""

    name: ClassVar[str]
    claim: ClassVar[Claim]
    takes_control: ClassVar[bool] = False
    """Whether the method can choose a scenario's free `control`."""
    takes_unbounded: ClassVar[bool] = False
    takes_random_start: ClassVar[bool] = False
    has_map: ClassVar[bool] = False
    """Whether `risk_at` is cheap enough to draw."""

    def check_fit(self, scenario: Scenario) -> None:
        """Refuse the kinds of question that most methods cannot take."""
        if scenario.loop.control and not self.takes_control:
            raise UnsupportedError(f"the {self.name} method cannot choose a free `control`. Use levelset.")
        if scenario.property.unbounded and not self.takes_unbounded:
            raise UnsupportedError(f"the {self.name} method needs a finite `horizon`. Give one, or use grid.")
        if scenario.initial.noise and not self.takes_random_start:
            raise UnsupportedError(f"the {self.name} method cannot average over a random start. Use grid.")

    @property
    def seeks_proof(self) -> bool:
        """Whether the witness search and the provers should follow this method's estimate."""
        return False

    @abstractmethod
    def solve(self, scenario: Scenario, budget: Budget) -> Iterator[Finding]:
        """Yield ever better findings. Raises `UnsupportedError` before the first if the scenario does not fit."""

    def risk_at(self, scenario: Scenario, finding: Finding, points: Floats) -> tuple[Floats, Floats]:
        """Bounds on the risk from each of the (n, states) points, from a finding of this method."""
        raise UnsupportedError(f"the {self.name} method gives no risk for each start. Use the grid method.")


def whole_setting(name: str, value: object, least: int) -> int:
    """A method's setting as an int. `1e6` passes."""
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if not whole or isinstance(value, bool) or (number := int(value)) < least:  # type: ignore[call-overload]
        raise ScenarioError(f"`{name}` must be a whole number of at least {least}, but is `{shorten(value)}`.")
    return number


def share_setting(name: str, value: object) -> float:
    """A method's setting as a float strictly between 0 and 1."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ScenarioError(f"`{name}` must be a number between 0 and 1, but is `{shorten(value)}`.")
    return float(value)


def choice_setting(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ScenarioError(f"`{name}` must be one of {', '.join(choices)}, but is `{shorten(value)}`.")


def flag_setting(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ScenarioError(f"`{name}` must be true or false, but is `{shorten(value)}`.")
    return bool(value)


def cells_setting(value: object) -> int | tuple[int, ...] | None:
    """`cells` as one count for every axis, a count for each, or None."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        return tuple(whole_setting("cells", count, 1) for count in value)
    return None if value is None else whole_setting("cells", value, 1)


def cells_per_axis(cells: int | Sequence[int], loop: Loop) -> tuple[int, ...]:
    """A count for each state, from one for all or one for each. A discrete state has a cell for each of its values."""
    size = len(loop.states)
    counts = (cells,) * size if isinstance(cells, int) else cells
    if len(counts) != size:
        raise ScenarioError(f"`cells` has {len(counts)} numbers for {size} states. Give one, or one for each.")
    return tuple(len(loop.discrete[axis]) if axis in loop.discrete else count for axis, count in enumerate(counts))


def cells_for_total(total: float, loop: Loop) -> float:
    """How many cells on each axis that is not discrete make `total` in all."""
    choices = math.prod(map(len, loop.discrete.values()))
    return float((total / choices) ** (1 / max(len(loop.states) - len(loop.discrete), 1)))


def bounded_domain(scenario: Scenario, user: str) -> Box:
    """`user` is what needs it, such as "the grid method"."""
    if not scenario.domain or not scenario.domain.is_bounded:
        raise UnsupportedError(f"{user} needs a `domain` that bounds every state. Add one.")
    return scenario.domain


def fits_in_memory(needed: float) -> bool:
    return needed <= 0.8 * available_memory()


def require_memory(what: str, needed: float, advice: str, *, is_asked: bool) -> None:
    """Raise unless so many bytes are free. If the user did not ask for this size, another method may take over."""
    if not fits_in_memory(needed):
        raise (ScenarioError if is_asked else UnsupportedError)(
            f"{what} needs about {gigabytes(needed)} of memory, and {gigabytes(available_memory())} is free. {advice}"
        )
