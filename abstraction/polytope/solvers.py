"""One cap from a solver. A time-out or a failure leaves the best cap that was proved before it."""

import time
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from abstraction.polytope import milp, smt
from abstraction.polytope.depth import Pairs
from abstraction.polytope.encoding import Encoding
from closedloop.method import Budget

_FAR = 40.0
"""A depth beyond which the cap is 0 or 1."""
_CONFIRMING_PIECES = 2048


@dataclass
class Query:
    """Brings `cap`, which is proved, to within `precision` of `reached`, which a mean attains."""

    pair: Pairs
    encoding: Encoding
    reached: float
    cap: float
    precision: float
    deadline: float
    budget: Budget

    def solve(self, solver: str) -> float:
        with suppress(smt.NoAnswer):
            if self.encoding.means and solver == "smt":
                self._bisect()
            elif self.encoding.means:
                self._maximise()
        return self.cap

    def _bisect(self) -> None:
        """What was reached is often the answer, so every other query tries just above it."""
        is_bold = True
        while self.cap > self.reached + self.precision:
            trial = max(self.reached + 0.9 * self.precision, 0 if is_bold else 0.5 * (self.reached + self.cap))
            if (values := self._satisfy(depth := self._depth_for(trial))) is None:
                self.cap = self._cap_of(depth)
            elif self._visit(values) < trial - 0.1 * self.precision and not self.encoding.refine(values):
                self.reached = trial  # at a jump, which the encoding lets go either way
            is_bold = not is_bold

    def _maximise(self) -> None:
        while True:
            values = milp.maximise(self.encoding.with_depth(self.pair.faces[0], -_FAR, _FAR), self._seconds())
            candidate = 0.0 if values is None else self._cap_of(values[-1])
            if values is None or candidate <= self._visit(values) + 0.5 * self.precision:
                break
            if self.cap <= self.reached + self.precision or not self.encoding.refine(values):
                break
        depth = self._depth_for(candidate + 0.4 * self.precision)
        if self._cap_of(depth) < self.cap:
            goal = np.array([depth])
            # A point beyond the candidate refutes it, and ends the search.
            _, (proved,) = self.pair.search(
                np.array([-np.inf]), lambda seen: np.where(seen > goal, np.inf, goal), _CONFIRMING_PIECES, self.budget
            )
            self.cap = min(self.cap, self._cap_of(proved))
            if proved > depth and self._satisfy(depth) is None:
                self.cap = self._cap_of(depth)

    def _satisfy(self, depth: float) -> list[float] | None:
        return smt.satisfy(self.encoding.with_depth(self.pair.faces[0], depth, depth), self._seconds())

    def _visit(self, values: list[float]) -> float:
        """Run the true loop at a solver's point."""
        point = np.clip([[value.at(values) for value in self.encoding.inputs]], *self.pair.sources.whole()[1:])
        self.reached = max(self.reached, self._cap_of(self.pair.depth_at(np.zeros(1, np.int64), point)[0]))
        return self.reached

    def _cap_of(self, depth: float) -> float:
        return float(self.pair.cap(np.array([depth]))[0])

    def _depth_for(self, cap: float) -> float:
        return float(np.clip(self.pair.depth_for(np.array([cap]))[0], -_FAR, _FAR))

    def _seconds(self) -> float:
        self.budget.check()
        if (left := self.deadline - time.monotonic()) <= 0:
            raise smt.NoAnswer
        return left
