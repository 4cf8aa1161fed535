"""Lower bounds on the risk, from one start under a constant disturbance."""

from collections.abc import Iterator

import numpy as np

from abstraction.flowpipe.course import Course, Effort
from abstraction.flowpipe.mass import Faces, faces, mass
from abstraction.flowpipe.randomness import parts_of
from abstraction.flowpipe.union import Events
from closedloop.arrays import Bools, Floats
from closedloop.boxes import Boxes
from closedloop.cover import Cover
from closedloop.initial import START
from closedloop.method import Budget
from closedloop.rounding import EPS
from closedloop.scenario import Scenario
from closedloop.sets import Intersection, Region, Timed, Union
from closedloop.simulate import draw_disturbances, scatter, simulate
from closedloop.substep import Substep
from closedloop.zonotope import Corners, outward

_CANDIDATES = 256


def least_risks(scenario: Scenario, effort: Effort, budget: Budget) -> Iterator[tuple[float, Floats]]:
    """Lower bounds and their starts: the one that simulates worst, and then the corner that is nearest to a face."""
    generator, initial = np.random.default_rng(0), scenario.initial
    starts = initial.sample(_CANDIDATES, generator)
    pushes = draw_disturbances(scenario, len(starts), generator)
    runs = simulate(scenario, scatter(scenario, starts, generator, 1), generator, pushes.view, budget, streams=1)
    order = np.lexsort((runs.clearance, ~runs.failed))
    if not len(order := order[_is_initial(scenario, starts[order])]):
        return
    start, push = starts[order[0]], np.clip(pushes[order[0]], *scenario.loop.disturbance_box)
    yield Failures(scenario, (start, start), push, effort, budget).bound(), start
    part = min(initial.parts, key=lambda part: part.region.margin(start[None], START, np.inf)[0])
    if np.any(part.low < part.high):
        scout = Failures(scenario, (part.low, part.high), push, effort, budget)
        scout.bound()
        corner = np.where(scout.slopes == 0, start, np.where(scout.slopes > 0, part.high, part.low))
        if np.any(corner != start) and _is_initial(scenario, corner[None])[0]:
            yield Failures(scenario, (corner, corner), push, effort, budget).bound(), corner


def _is_initial(scenario: Scenario, points: Floats) -> Bools:
    return np.broadcast_to(scenario.initial.region.classify(Boxes.between(points, points), START)[0], len(points))


class Failures(Course):
    """`spent` includes the chance of having arrived so far. All other runs that do not fail are in the sets."""

    def __init__(self, scenario: Scenario, starts: Corners, push: Floats, effort: Effort, budget: Budget) -> None:
        """For every start in a box."""
        low, high, _ = parts_of(scenario.initial.noise, scenario.loop.states)
        box = np.where((low != 0) | (high != 0), outward(starts[0] + low, starts[1] + high), starts)
        super().__init__(scenario, (box[:1], box[1:]), effort, budget)
        self._push, self._events, self._best, self._least_depth = push, Events(self.randomness.symbols), 0.0, np.inf
        self._spent_by_last_event = 0.0
        self.slopes = np.zeros(len(low))
        """How each axis of the start moves the face that is likeliest to be passed."""

    def bound(self) -> float:
        self.run((self._push, self._push))
        question = self.scenario.property
        self._note(0.0 if question.reach and not question.unbounded else 1.0)
        with np.errstate(divide="ignore"):
            return max(
                self._best, (self._events.chance(self.randomness.floor) - self._spent_by_last_event) * (1 - 2 * EPS)
            )

    def landed(self, mixing: Floats | None) -> None:
        if mixing is not None and not self.flow.apart:
            self._events.mix(mixing[0])

    def visit(self, cover: Cover, step: Substep | None) -> Bools:
        question, randomness = self.scenario.property, self.randomness
        safe = np.minimum(mass(question.avoid, False, cover, randomness), mass(question.stay, True, cover, randomness))
        arriving = mass(question.reach, True, cover, randomness) if question.reach else np.zeros(len(safe))
        # Within a substep a run may arrive before it fails.
        self.spent = self.total(np.where(cover.lost, 1, arriving if step else np.minimum(arriving, safe)))
        ended = cover.lost | (arriving == 1) | (safe == 0)
        self._note(np.where(ended, 0, safe))
        if randomness.symbols and not (self.flow.apart or ended[0] or (step and self.scenario.loop.noise)):
            for exits in (*self._exits(question.stay, False, cover), *self._exits(question.avoid, True, cover)):
                self._add(exits)
        return ended

    def _note(self, chances: Floats | float) -> None:
        """No run is safe but those that are charged, and these shares of the sets."""
        self._best = max(self._best, float(1 - self.total(chances)[0]) - EPS)

    def _add(self, exits: Faces) -> None:
        """A run fails where g > 0."""
        depths, vectors = -exits.depths(True, self.randomness)[0], exits.slopes[0, :, self.flow.reserved]
        lengths = np.linalg.norm(vectors, axis=1)
        if (usable := np.flatnonzero((lengths > 1e-100) & (depths < 40))).size:
            self._events.add(depths[usable].clip(min=-40), vectors[usable] / lengths[usable, None])
            self._spent_by_last_event = float(self.spent[0])
        nearest = exits.depths(False, self.randomness)[0]
        if len(nearest) and nearest.min() < self._least_depth:
            self._least_depth, self.slopes = nearest.min(), exits.slopes[0, nearest.argmin(), : self.flow.size]

    def _exits(self, region: Region, inside: bool, cover: Cover) -> Iterator[Faces]:
        """Functions that are positive only inside the region or, unless `inside`, only outside."""
        if np.all(region.classify(cover, cover.time)[inside]):
            return
        if isinstance(region, Timed):
            yield from self._exits(region.at(cover.time), inside, cover)
        elif isinstance(region, Union if inside else Intersection):
            for member in region.members:
                yield from self._exits(member, inside, cover)
        elif not inside:
            yield faces(region, True, cover)
        else:  # one face is all of the region, but for the small chance of passing the others
            sides = faces(region, False, cover)
            beyond = sides.masses(False, self.randomness)[0]
            if (is_open := beyond > self.randomness.tail).sum() == 1:
                self.spent = self.total(beyond.sum(where=~is_open) * (1 + len(beyond) * EPS))
                yield Faces(-sides.centre[:, is_open], -sides.slopes[:, is_open], sides.slack[:, is_open])
