"""The `Flowpipe` method."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from abstraction.flowpipe.carry import carry
from abstraction.flowpipe.lower import least_risks
from abstraction.flowpipe.mirrors import with_shared_mirrors
from abstraction.flowpipe.search import Search, first_effort
from abstraction.flowpipe.unfold import unfolded
from closedloop.arrays import Floats
from closedloop.errors import UnsupportedError
from closedloop.method import Budget, Claim, Finding, Method
from closedloop.scenario import Scenario
from closedloop.zonotope import Corners


@dataclass(frozen=True, kw_only=True)
class Flowpipe(Method):
    """A proof of safety, or bounds on the risk, in any number of states. It needs no domain.

    The initial set is carried forward as a zonotope. Where that fails to prove the property, the set is split, the
    substeps are shortened, or more symbols or branches are kept, whichever the errors point to.
    """

    name: ClassVar[str] = "flowpipe"
    claim: ClassVar[Claim] = Claim.PROVED

    takes_unbounded: ClassVar[bool] = True
    takes_random_start: ClassVar[bool] = True

    def solve(self, scenario: Scenario, budget: Budget) -> Iterator[Finding]:
        if scenario.property.unbounded and not scenario.property.reach:
            raise UnsupportedError("a flowpipe covers all time only if runs end in `reach`. Give a finite `horizon`.")
        scenario = _prepared(scenario)
        search, lower, start, tried = Search(scenario, budget), 0.0, None, None
        while not search.is_over:
            effort = search.effort
            search.advance()
            finding = replace(search.finding(), lower=lower, start=start)
            yield finding
            if scenario.is_random and effort != tried and not scenario.property.is_settled_by(lower, finding.upper):
                tried = effort
                for risk, worst in least_risks(scenario, effort, budget):
                    if risk > lower:
                        lower, start = risk, tuple(worst.tolist())
                        yield replace(finding, lower=lower, start=start)
                    if scenario.property.is_settled_by(lower, finding.upper):
                        return

    def risk_at(self, scenario: Scenario, finding: Finding, points: Floats) -> Corners:
        scenario = _prepared(replace(scenario, initial=replace(scenario.initial, noise={})))
        effort = first_effort(scenario)
        effort = replace(effort, branches=int(str(finding.details.get("branches", effort.branches))))
        if substeps := finding.details.get("substeps"):
            effort = replace(effort, substep=scenario.property.horizon / int(str(substeps)))
        return np.zeros(len(points)), carry(scenario, (points, points), effort, 0.999, Budget()).risk


def _prepared(scenario: Scenario) -> Scenario:
    """The same question, in a form that relaxes better."""
    return replace(scenario, loop=with_shared_mirrors(scenario.loop), property=unfolded(scenario.property))
