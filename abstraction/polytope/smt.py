"""The SMT back end. z3 works in exact fractions, so its "no" is a proof."""

from fractions import Fraction

import z3

from abstraction.polytope.encoding import System
from abstraction.polytope.linear import Linear


class NoAnswer(Exception):
    """The solver ran out of time, or failed."""


def satisfy(system: System, seconds: float) -> list[float] | None:
    """Values for the variables, or None if there are none."""
    lines = []
    for index, (low, high) in enumerate(system.bounds):
        lines.append(f"(declare-const v{index} Real) (assert (<= {_number(low)} v{index} {_number(high)}))")
    lines.append(f"(assert {_all(system.always)})")
    lines += [f"(assert (or {' '.join(map(_all, options))}))" for options in system.either]
    # A context of its own is safe beside other threads, and text is far quicker than the Python operators.
    context = z3.Context()
    try:
        solver = z3.SolverFor("QF_LRA", ctx=context)
        solver.set(timeout=max(int(1000 * seconds), 1), ctrl_c=False)
        solver.from_string("\n".join(lines))
        if (answer := solver.check()) == z3.unsat:
            return None
        if answer != z3.sat:
            raise NoAnswer
        model = solver.model()
        variables = (z3.Real(f"v{index}", context) for index in range(len(system.bounds)))
        return [float(model.eval(variable, model_completion=True).as_fraction()) for variable in variables]
    except z3.Z3Exception, ValueError:  # the latter for numbers with more digits than Python will convert
        raise NoAnswer from None


def _all(constraints: list[Linear]) -> str:
    return f"(and true {' '.join(map(_at_most_zero, constraints))})"


def _at_most_zero(value: Linear) -> str:
    terms = " ".join(f"(* {_number(weight)} v{index})" for index, weight in value.terms.items())
    return f"(<= (+ 0 {_number(value.constant)} {terms}) 0)"


def _number(value: Fraction | float) -> str:
    """Exactly: z3 would read a float as its shortest decimal."""
    above, below = value.as_integer_ratio()
    return f"(/ {above} {below})" if above >= 0 else f"(- (/ {-above} {below}))"
