"""How large a network may be. docs/networks.md states these limits."""

from typing import NamedTuple

from closedloop.errors import ScenarioError

MAX_BYTES = 100 << 20


class Limit(NamedTuple):
    most: int
    things: str

    def check(self, count: float) -> None:
        """Call it before the memory is taken."""
        if count > self.most:
            raise ScenarioError(f"it has more than the limit of {self.most:,} {self.things}. Use a smaller network.")


OPERATORS = Limit(10_000, "operators")
WEIGHTS = Limit(10_000_000, "weights, where a convolution counts as the dense layer that it equals")
NUMBERS = Limit(50_000_000, "numbers that its operators read and write")
WIDTH = Limit(100_000, "values in one tensor that depends on the input")
VALUES = Limit(2_000_000, "values to compute")
NODES = Limit(50_000, "steps to compute, where each element that is moved on its own counts as one")
