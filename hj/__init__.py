"""The Hamilton-Jacobi level-set solver."""

from hj.method import LevelSet

__all__ = ["LevelSet"]
