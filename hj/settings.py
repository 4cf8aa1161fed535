"""The solver's settings, checked when they are made."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Literal

from closedloop.errors import ScenarioError, shorten
from closedloop.method import choice_setting, flag_setting, whole_setting
from hj.schemes import GHOSTS, SCHEMES

_MOST_TIMES = 100_000


@dataclass(frozen=True, kw_only=True)
class Settings:
    cells: int | tuple[int, ...] | None = None
    """Nodes on each axis, from one edge of the domain to the other. Without it, the grid is refined."""
    direction: Literal["forward", "backward"] | None = None
    """By default backward if there is a `control` or a `reach` set, and otherwise forward."""
    tube: bool | None = None
    """Whether the set is the union over all times so far. By default it is when going backward."""
    precision: Literal["float64", "float32"] = "float64"
    scheme: Literal["upwind", "eno2", "eno3", "weno5"] = "weno5"
    time_order: int | None = None
    """Of the Runge-Kutta method, from 1 to 3. By default the scheme's order, up to 3."""
    cfl: float = 0.75
    """The share of a cell that the fastest front may cross in a step."""
    times: int | tuple[float, ...] | None = None
    """The times to keep, or how many evenly spaced ones. By default six, or fewer on a large grid."""
    samples: int | None = None
    """The values tried for each disturbance or control in which the dynamics are not affine."""
    band: int | None = None
    """Compute only within about this many cells of the front. Values farther out are clipped."""

    def __post_init__(self) -> None:
        choice_setting("precision", self.precision, ("float64", "float32"))
        choice_setting("scheme", self.scheme, SCHEMES)
        if self.direction is not None:
            choice_setting("direction", self.direction, ("forward", "backward"))
        if self.tube is not None:
            self._set("tube", flag_setting("tube", self.tube))
        if cells := _listed(self.cells):
            self._set("cells", tuple(whole_setting("cells", count, GHOSTS) for count in cells))
        if times := _listed(self.times):
            self._set("times", tuple(_number("times", time, 0, 1e300) for time in times))
        for name, least in (("cells", GHOSTS), ("times", 1), ("time_order", 1), ("samples", 2), ("band", GHOSTS + 1)):
            value = getattr(self, name)
            if value is not None and not (name == "cells" and cells) and not (name == "times" and times):
                self._set(name, whole_setting(name, value, least))
        if (self.time_order or 0) > 3:
            raise ScenarioError(f"`time_order` must be 1, 2 or 3, but is `{self.time_order}`.")
        if isinstance(self.times, int) and self.times > _MOST_TIMES:
            raise ScenarioError(f"`times` may be at most {_MOST_TIMES:,}. `value_at` also answers between them.")
        self._set("cfl", _number("cfl", self.cfl, 1e-6, 1))

    @property
    def order(self) -> int:
        return self.time_order or SCHEMES[self.scheme].time_order

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)


def _listed(value: object) -> tuple[object, ...] | None:
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str | dict) else None


def _number(name: str, value: object, least: float, most: float) -> float:
    if not isinstance(value, Real) or isinstance(value, bool) or not least <= float(value) <= most:
        raise ScenarioError(f"`{name}` takes numbers from {least:g} to {most:g}, not `{shorten(value)}`.")
    return float(value)
