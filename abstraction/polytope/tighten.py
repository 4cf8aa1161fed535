"""Bring the caps that matter down to the chance-constrained ones: by enclosures if they can, else by a solver."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from abstraction.polytope.depth import Pairs
from abstraction.polytope.encoding import Encoding
from abstraction.polytope.masses import GAUSSIAN
from abstraction.polytope.partition import Partition
from abstraction.polytope.rows import LOST
from abstraction.polytope.transitions import Tightened, Transitions, sources_of
from closedloop.arrays import Floats, Ints
from closedloop.method import Budget

_CHUNK = 2048
_QUERIES = 256
_EASY_PIECES = 12
_QUERY_SECONDS = 2.0


@dataclass
class Tightener:
    solver: str | None
    precision: float
    seconds: float
    """What the solver has left, over all partitions."""
    most_pairs: float
    """A graph with more caps above `precision` is left as it is."""
    counts: Counter[str] = field(default_factory=Counter)

    def tighten(self, partition: Partition, transitions: Transitions, budget: Budget) -> None:
        """Lowers the caps in place. A pair that was looked at on an earlier partition is left as it is."""
        step = transitions.step
        has_depth = (step.problem.noise.density.kind == GAUSSIAN).any() or not step.problem.noise.dense_axes.any()
        if not has_depth or step.builder.cuts_images or len(transitions.images) > 1 or step.builder.circles:
            return
        rows, each = transitions.rows(0, budget), step.shape[0] * step.shape[1]
        edges = np.flatnonzero((rows.upper > self.precision) & (rows.target != LOST))
        if len(edges) > self.most_pairs:
            return
        images, keys = transitions.keys(rows, edges)
        # A branch may hold no true mean, and then the true caps need not leave room for all of its mass.
        is_new = ~np.isin(keys, transitions.tightened.keys) & (np.diff(rows.first)[images] == 1)
        edges, images, keys = edges[is_new], images[is_new], keys[is_new]

        def pairs_at(places: Ints) -> Pairs:
            cells, inverse = np.unique(images[places] // each, return_inverse=True)
            sources = sources_of(partition, step, transitions.cells[cells], 0)
            return Pairs.of(step, sources.take(inverse * each + images[places] % each), rows.target[edges[places]])

        caps, reached = rows.upper[edges].astype(float), np.zeros(len(edges))
        for wave, done in _waves(np.arange(len(edges)), _CHUNK, budget):
            budget.report("bounding the moves", done)
            answers = budget.map(
                partial(_by_enclosures, self.precision), [(pairs_at(part), caps[part]) for part in wave]
            )
            for part, answer in zip(wave, answers, strict=True):
                reached[part], caps[part] = answer

        hard = np.flatnonzero(caps > reached + self.precision)
        self.counts.update(pairs=len(edges), solved=0, unsettled=len(hard))
        for wave, done in _waves(hard[np.argsort((reached - caps)[hard])], _QUERIES, budget):
            if not self.solver or self.seconds <= 0:
                break
            budget.report(f"asking the {self.solver} solver", done)
            began, ask = time.monotonic(), partial(_by_solver, self.solver, self.precision, self.seconds)
            replies = budget.map(ask, [(pairs_at(part), images[part], reached[part], caps[part]) for part in wave])
            for part, (found, counts) in zip(wave, replies, strict=True):
                caps[part] = found
                self.counts.update(counts)
            self.seconds -= time.monotonic() - began

        single = caps.astype(np.float32)
        rows.upper[edges] = single = np.where(single < caps, np.nextafter(single, np.float32(1)), single)
        keys, single = np.r_[transitions.tightened.keys, keys], np.r_[transitions.tightened.caps, single]
        transitions.tightened = Tightened(np.sort(keys), single[np.argsort(keys)])


def _waves(places: Ints, size: int, budget: Budget) -> Iterator[tuple[list[Ints], float]]:
    """A batch for each worker at a time, and the share that is done before it."""
    for start in range(0, len(places), size * budget.workers):
        wave = places[start : start + size * budget.workers]
        yield np.array_split(wave, min(budget.workers, len(wave))), start / len(places)


def _by_enclosures(precision: float, batch: tuple[Pairs, Floats], budget: Budget) -> tuple[Floats, Floats]:
    """Caps that some mean attains, and proved ones. Most masses are below the cap at the cell's centre already."""
    pairs, caps = batch[0], batch[1].copy()
    whole = pairs.sources.whole()
    depths = pairs.depth_at(whole.owner, whole.middles)
    left = np.flatnonzero(caps > pairs.cap(depths) + precision)

    def enough(seen: Floats) -> Floats:
        wanted = pairs.cap(seen) + 0.99 * precision
        return np.where(wanted >= caps[left], np.inf, pairs.depth_for(wanted))

    depths[left], proved = pairs.take(left).search(depths[left], enough, _EASY_PIECES, budget)
    caps[left] = np.minimum(caps[left], pairs.cap(proved))
    return pairs.cap(depths), caps


def _by_solver(
    solver: str, precision: float, seconds: float, batch: tuple[Pairs, Ints, Floats, Floats], budget: Budget
) -> tuple[Floats, Counter[str]]:
    """Lowers the caps in turn, for at most `seconds`. Pairs with the same image share its encoding."""
    from abstraction.polytope.solvers import Query  # the solvers are slow to import

    (pairs, images, reached, caps), counts = batch, Counter[str]()
    end, caps, encodings = time.monotonic() + seconds, caps.copy(), dict[int, Encoding]()
    for place, image in enumerate(images):
        if (now := time.monotonic()) >= end:
            break
        pair = pairs.take(np.array([place]))
        encodings[image] = encodings.get(image) or Encoding(pair.sources, budget)
        deadline = min(now + min(_QUERY_SECONDS, budget.seconds_left), end)
        query = Query(pair, encodings[image], reached[place], caps[place], precision, deadline, budget)
        caps[place] = query.solve(solver)
        counts.update(solved=1, unsettled=-int(query.cap <= query.reached + precision))
    return caps, counts
