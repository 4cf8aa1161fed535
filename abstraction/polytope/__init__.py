"""An abstraction by convex cells, with caps on the probability of each move between them."""

from abstraction.polytope.method import Polytope

__all__ = ["Polytope"]
