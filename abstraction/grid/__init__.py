"""Dynamic programming on a grid of cells, with no stored transitions."""

from abstraction.grid.method import Grid

__all__ = ["Grid"]
