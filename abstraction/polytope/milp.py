"""The MILP back end: PuLP with HiGHS. It works in floating point, so its answer is only a candidate."""

import highspy
import pulp

from abstraction.polytope.encoding import System
from abstraction.polytope.linear import Linear
from abstraction.polytope.smt import NoAnswer


def maximise(system: System, seconds: float) -> list[float] | None:
    """Values for the variables that make the last one largest, or None if there seem to be none."""
    problem = pulp.LpProblem("depth", pulp.LpMinimize)
    # PuLP 4 makes variables through their problem, which the first releases of PuLP 3 cannot.
    add_variable = getattr(problem, "add_variable", pulp.LpVariable)
    variables = [add_variable(f"v{index}", low, high) for index, (low, high) in enumerate(system.bounds)]

    def expression(value: Linear) -> pulp.LpAffineExpression:
        return pulp.lpSum(float(weight) * variables[index] for index, weight in value.terms.items()) + float(
            value.constant
        )

    def largest(value: Linear) -> float:
        terms = (max(float(weight) * end for end in system.bounds[index]) for index, weight in value.terms.items())
        return float(value.constant) + sum(terms)

    problem += -1.0 * variables[-1]
    for value in system.always:
        if value.terms:
            problem += expression(value) <= 0
    for entry, options in enumerate(system.either):
        taken = [add_variable(f"b{entry}_{place}", 0, 1, pulp.LpInteger) for place in range(len(options))]
        problem += pulp.lpSum(taken) == 1
        for flag, option in zip(taken, options, strict=True):
            for value in option:
                if (slack := largest(value)) > 0:
                    problem += expression(value) + slack * flag <= slack
    try:
        problem.solve(pulp.HiGHS(msg=False, timeLimit=seconds, gapRel=0.0, gapAbs=1e-5))
        status = problem.solverModel.getModelStatus()  # PuLP's own calls a time-out optimal
    except pulp.PulpError, IndexError, RuntimeError:
        raise NoAnswer from None
    if status == highspy.HighsModelStatus.kInfeasible:
        return None
    if status != highspy.HighsModelStatus.kOptimal:
        raise NoAnswer
    found = (variable.varValue for variable in variables)
    return [low if value is None else value for value, (low, _) in zip(found, system.bounds, strict=True)]
