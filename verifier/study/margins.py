"""How much noise or disturbance a loop is proved to bear."""

import math
import os
from dataclasses import dataclass
from typing import Any

from closedloop.errors import ScenarioError
from closedloop.method import Method, Progress, share_setting
from closedloop.noise import Discrete
from verifier.cluster import Scheduler
from verifier.scenario import Scenario
from verifier.study.comparison import Comparison
from verifier.study.jobs import Runner, Source, scenario_of
from verifier.study.row import Row
from verifier.study.sweeps import point_job
from verifier.variants import by_vector, changed, entries_of

_FARTHEST = 4.0**8


@dataclass(frozen=True, eq=False, repr=False)
class Margin(Comparison):
    """Each proof is about its own scale. With noise, a scale in between need not lie between in risk."""

    @property
    def largest_safe(self) -> float | None:
        return max(_scales(self.rows, "safe"), default=None)

    @property
    def smallest_unsafe(self) -> float | None:
        return min(_scales(self.rows, "unsafe"), default=None)

    def to_dict(self) -> dict[str, Any]:
        return {"largest_safe": self.largest_safe, "smallest_unsafe": self.smallest_unsafe, **super().to_dict()}


def margin(
    scenario: Source,
    of: str | None = None,
    *,
    tolerance: float = 0.05,
    method: Method | str | None = None,
    timeout: float | None = 20,
    out: str | os.PathLike[str] | None = None,
    scheduler: Scheduler = None,
    progress: Progress | None = None,
    command: str = "",
) -> Margin:
    """Scale the `noise`, the `disturbance` or both about 0, and find where the verdict changes, within `tolerance`."""
    runner, base = Runner(timeout, out, scheduler, progress), scenario_of(scenario)
    tolerance = share_setting("tolerance", tolerance)
    sections = {name: entries for name, entries in _scalable(base).items() if entries and of in (None, name)}
    if not sections:
        raise ScenarioError(
            f"{base.name} has no {of or 'noise or disturbance'} to scale. Add one, or choose the other."
        )
    if base.property.max_risk is None:
        raise ScenarioError(f"{base.name} has no `max_risk`, so no scale is safe or unsafe. Add one.")
    what, rows, scales = " and ".join(sections), list[Row](), [1.0]
    while scales:
        rows += runner.run(
            [point_job(_scaled(base, sections, scale), method, {f"{what} scale": scale}) for scale in scales]
        )
        if not rows[0].result:
            raise ScenarioError(rows[0].problem)
        scales = _next_scales(rows, tolerance)
    found = Margin(sorted(rows, key=_scale), command)
    safe = "at no scale that was tried" if found.largest_safe is None else f"at {found.largest_safe:g} times its {what}"
    unsafe = "at no scale that was tried" if found.smallest_unsafe is None else f"at {found.smallest_unsafe:g} times"
    found = Margin(found.rows, command, f"{base.name} is proved safe {safe}, and proved unsafe {unsafe}.")
    if out is not None:
        found.save(out)
    return found


def _scale(row: Row) -> float:
    return next(iter(row.values.values()))


def _scales(rows: list[Row], verdict: str) -> list[float]:
    return [_scale(row) for row in rows if row.result and row.result.verdict == verdict]


def _next_scales(rows: list[Row], tolerance: float) -> list[float]:
    """One step of the search above the largest safe scale, and one of that below the smallest unsafe one."""
    tried = sorted(map(_scale, rows))
    safe, unsafe = max(_scales(rows, "safe"), default=0.0), min(_scales(rows, "unsafe"), default=math.inf)
    brackets = {
        (safe, min((scale for scale in tried if scale > safe), default=math.inf)),
        (max((scale for scale in tried if scale < unsafe), default=0.0), unsafe),
    }
    steps = (
        high / 4 if not low else 4 * low if high == math.inf else math.sqrt(low * high)
        for low, high in brackets
        if high > low * (1 + tolerance)
    )
    digits = 2 - math.floor(math.log10(tolerance))
    return sorted(
        {float(f"{step:.{digits}g}") for step in steps if 1 / _FARTHEST <= step <= _FARTHEST}.difference(tried)
    )


def _scalable(scenario: Scenario) -> dict[str, dict[str, Any]]:
    """The entries of both sections, but for flags and indices: variables whose `values` are among 0, 1, 2, ..."""
    data, loop = entries_of(scenario), scenario.loop
    flags = by_vector(
        name
        for name in loop.noise_variables
        if isinstance(noise := loop.noise[name], Discrete) and all(x >= 0 and x.is_integer() for x in noise.values)
    )
    noisy = {name: entry for name, entry in data["noise"].items() if name not in flags} if loop.noise else {}
    return {"noise": noisy, "disturbance": data.get("disturbance", {})}


def _scaled(scenario: Scenario, sections: dict[str, dict[str, Any]], scale: float) -> Scenario:
    def times(entry: Any, factor: str) -> Any:
        if isinstance(entry, dict):
            factors = {"weights": "1", "cov": f"{scale}**2"}
            return {key: times(value, factors.get(key, factor)) for key, value in entry.items()}
        return [times(item, factor) for item in entry] if isinstance(entry, list) else f"{factor}*({entry})"

    data = entries_of(scenario)
    for section, entries in sections.items():
        data[section] |= {name: times(entry, str(scale)) for name, entry in entries.items()}
    return changed(scenario, {section: data[section] for section in sections})
