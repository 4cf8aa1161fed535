"""Sets of cells that a loop provably never leaves."""

from abstraction.invariant.method import Invariant

__all__ = ["Invariant"]
