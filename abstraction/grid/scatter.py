"""A random start: the average of a value over pieces of its distribution."""

import math

import numpy as np

from abstraction.grid.branches import MOMENT_ERROR, Branches, fewest_pieces
from abstraction.grid.faces import SLIVER, box_faces, faces
from abstraction.grid.image import Bounds
from abstraction.grid.launch import Launch
from abstraction.grid.scheme import Scheme
from abstraction.grid.values import Values
from closedloop.arrays import Floats
from closedloop.boxes import Boxes
from closedloop.noise import Discrete
from closedloop.rounding import EPS

_MOST_SPLITS = 1 << 14


class Scatter:
    def __init__(self, scheme: Scheme, share: float = 1.0) -> None:
        """With pieces about as fine as the cells, or a `share` of that many."""
        self._problem, problem, cells = scheme.problem, scheme.problem, scheme.cells
        sources, mixing = problem.start
        varying = sum(not isinstance(source, Discrete) for source in sources)
        fineness = max((cells.counts[axis] for axis in problem.continuous), default=1)
        room = max(math.prod(cells.counts) / 2, 4096 / scheme.box_cost) / math.prod(map(fewest_pieces, sources))
        wanted = share * min(max((2.0 * fineness) ** varying, 1024), room)
        splits = min(max(round(wanted ** (1 / max(varying, 1))), 3), _MOST_SPLITS)
        cuts = [self._cuts(column, splits) for column in mixing.T]
        tail = problem.negligible / (4 * len(sources))
        self._pieces = pieces = Branches.of(sources, [splits] * len(sources), tail, [], np.empty((0, 0)), cuts)
        self._corners, (self._means, radii, error) = pieces.mixed(mixing), pieces.mixed_forms(mixing)
        self._doubts = error + MOMENT_ERROR * np.abs(radii).sum(axis=2)
        self.count = pieces.count

    def _cuts(self, column: Floats, splits: int) -> Floats:
        """Values of a source that moves one state, just on either side of those that put it on a face."""
        problem, (axes,) = self._problem, np.nonzero(column)
        if len(axes) != 1 or (axis := axes[0]) not in problem.continuous:
            return np.empty(0)
        low, high = problem.domain.low[axis], problem.domain.high[axis]
        places = np.r_[low, high, faces(problem, axis, splits), box_faces(problem, axis)[1]]
        places -= problem.scenario.initial.parts[0].low[axis]
        if ring := problem.rings.get(axis):
            places = (np.mod(places, ring.circle.period) + ring.circle.period * np.arange(-2, 2)[:, None]).ravel()
        thin = 0.01 * SLIVER * (high - low)
        return np.r_[places - thin, places + thin] / column[axis] if len(places) <= splits else np.empty(0)

    def around(self, low: Floats, high: Floats) -> Bounds:
        """The corners of each of a list of boxes plus each piece."""
        least, most = self._corners
        return _sum(low[:, None], least, -np.inf), _sum(high[:, None], most, np.inf)

    def draw(self, points: Floats, generator: np.random.Generator) -> tuple[Floats, Floats]:
        """A start around each point, more often in the tails than is due, and the weights that make up for it."""
        picks = generator.integers(self.count, size=len(points))
        return points + self._means[picks], self._pieces.masses[1, picks] * self.count

    def average(self, boxes: Boxes, launch: Launch, values: Values) -> Bounds:
        """From flat bounds on the parts of a launch from `around` the boxes, to bounds for each point of the boxes."""
        lower, upper = launch.joined(values)
        if values.planes is not None:
            rows, planes = launch.uncut(values.planes)
            least, most = self._at_means(boxes, rows, planes)
            lower[rows], upper[rows] = np.fmax(lower[rows], least), np.fmin(upper[rows], most)
        lower, upper = self._pieces.average(lower.reshape(-1, self.count, 1), upper.reshape(-1, self.count, 1))
        return lower[:, 0], upper[:, 0]

    def _at_means(self, boxes: Boxes, rows: np.ndarray, planes: Floats) -> Bounds:
        """A plane's average over a piece is its value at the piece's mean."""
        box, piece = np.divmod(rows, self.count)
        axes = self._problem.continuous
        low, high = (end[box][:, axes].T for end in boxes.corners())
        least, most, means, doubts = (part[piece][:, axes].T for part in (*self._corners, self._means, self._doubts))
        radii = 0.5 * (high - low) + 0.5 * (most - least)
        sizes = np.maximum(-low, high) + np.maximum(-least, most)
        sizes += [[ring.size if (ring := self._problem.rings.get(axis)) else 0.0] for axis in axes]
        with np.errstate(all="ignore"):
            places = np.where(radii > 0, (means - 0.5 * least - 0.5 * most) / radii, 0.0)
            spans = np.fmin((0.5 * (high - low) + doubts + 32 * EPS * sizes) / radii, 2.0) + 32 * EPS
        centres = planes[:, 0] + (planes[:, 1:] * places).sum(axis=1)
        slack = (np.abs(planes[:, 1:]) * spans).sum(axis=1) + 8 * EPS * np.abs(planes[:, 0])
        return centres[0] - slack[0], centres[1] + slack[1]


def _sum(a: Floats, b: Floats, towards: float) -> Floats:
    """Rounded towards an infinity, unless a term is 0, and flattened to (boxes, states)."""
    total = a + b
    return np.where((a == 0) | (b == 0), total, np.nextafter(total, towards)).reshape(-1, b.shape[1])
