"""How finely to split the noise and the disturbance, so that a piece blurs an image about as much as a cell."""

import math
from functools import lru_cache

import numpy as np

from abstraction.grid.branches import HIGH, LOW, Branches, chosen_points, fewest_pieces
from abstraction.grid.motion import Motion
from abstraction.grid.problem import MAX_PIECES, Problem
from abstraction.grid.rings import wrap
from closedloop.arrays import Bools, Floats
from closedloop.boxes import Boxes
from closedloop.method import Budget
from closedloop.noise import Discrete, Gaussian

_MOST_IMAGES = 1 << 24
_PROBES = 32


def split(problem: Problem, sides: Floats, counts: tuple[int, ...]) -> Branches:
    """Branches whose images are blurred by about `sides`, or as near to that as a grid of `counts` can afford."""
    sources, ranges, loop = problem.noise.sources, problem.ranges, problem.scenario.loop
    if not problem.steps or (not len(ranges) and all(isinstance(source, Discrete) for source in sources)):
        return problem.unsplit
    blurs, decides = _blurs(problem)
    with np.errstate(all="ignore"):
        needs = np.nan_to_num(blurs / sides, nan=np.inf)[:, problem.continuous].max(axis=1, initial=1)
    # A piece in which a decision may fall either way is lost to the bounds, as a cell that a set's boundary cuts is.
    fineness = max((counts[axis] for axis in problem.continuous), default=MAX_PIECES)
    needs = np.clip(np.maximum(needs, decides * fineness), 1, MAX_PIECES)
    room = min(max(_MOST_IMAGES / math.prod(counts), 16), MAX_PIECES)

    # One that is added to a state only widens the image, and on a rate it may change within the step.
    splittable = [name not in loop.states and not loop.continuous for name in loop.disturbance]
    covers = _share(np.where(splittable, needs[len(sources) :], 1), min(room ** (0.5 if sources else 1), 64))
    most = max(int((9 if loop.continuous else 17) ** (1 / max(len(ranges), 1))), 2)
    points = chosen_points(ranges, [min(2 + int(need / 8), most) for need in needs[len(sources) :]])

    # Most of a Gaussian's range is tail, where long pieces do.
    shares = [0.0 if isinstance(source, Discrete) else 0.4 if isinstance(source, Gaussian) else 1 for source in sources]
    room = max(room / (math.prod(covers) + len(points)) / math.prod(map(fewest_pieces, sources)), 4)
    splits = _share(np.minimum(needs[: len(sources)] * shares, 1024), room)
    edges = [np.clip(np.linspace(a, b, count + 1), a, b) for (a, b), count in zip(ranges, covers, strict=True)]
    return Branches.of(sources, splits, problem.tail, edges, points)


def _share(needs: Floats, room: float) -> list[int]:
    """Counts in proportion to the needs, whose product is about `room` at most."""
    while np.log(np.maximum(needs, 1)).sum() > math.log(room):
        needs = 0.95 * needs
    return [max(round(need), 1) for need in needs]


@lru_cache(maxsize=4)
def _blurs(problem: Problem) -> tuple[Floats, Bools]:
    """For each source and disturbance: how wide it makes a typical point's image, and whether it sways a decision."""
    whole = problem.unsplit
    low = np.r_[whole.pieces[LOW].min(axis=0), problem.ranges[:, 0]]
    high = np.r_[whole.pieces[HIGH].max(axis=0), problem.ranges[:, 1]]
    generator, count = np.random.default_rng(0), len(problem.noise.sources)
    probes = problem.draw_states(_PROBES, generator), problem.scenario.initial.sample(_PROBES // 2, generator)
    points = wrap(problem.rings, np.vstack(probes))
    blurs, decides = [], []
    for varying in np.eye(len(low), dtype=bool):
        # The others stay off their middle, where a factor would often be 0.
        least, most = (np.where(varying, end, 0.4 * low + 0.6 * high) for end in (low, high))
        pieces = np.array([least, most, least, most - least, 0 * low])[:, None, :count]
        branches = Branches(pieces, np.ones((2, 1)), 0.0, np.array([least, most])[:, None, count:], 1)
        image = Motion.of(problem, branches, Boxes.between(points, points), 0, Budget()).unwrapped_image()
        widths = np.minimum(image.high - image.low, np.subtract(problem.domain.high, problem.domain.low) * 4)
        blurs.append(widths.mean(axis=0))
        decides.append(len(image.owners) > len(points))
    return np.array(blurs), np.array(decides)
