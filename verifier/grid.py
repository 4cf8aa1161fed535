"""Results of the grid method."""

from verifier.result import Result


class GridResult(Result):
    pass
