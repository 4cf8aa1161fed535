"""Zonotopes carried forward from the initial set."""

from abstraction.flowpipe.method import Flowpipe

__all__ = ["Flowpipe"]
