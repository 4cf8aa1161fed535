"""Dormand-Prince steps for a batch of runs that share one clock. An estimate, not an enclosure."""

from collections.abc import Callable

import numpy as np
from scipy.integrate import RK45

from closedloop.arrays import Floats

_TOLERANCE = 1e-8


class Integrator:
    """Remembers its step size from call to call."""

    def __init__(self, longest: float, check: Callable[[], None]) -> None:
        self._longest = self._step = longest
        self._check = check

    def advance(self, rate: Callable[[Floats, float], Floats], states: Floats, time: float, end: float) -> Floats:
        """The (n, states) solution at `end`. Runs that blow up come back as not finite."""
        slopes = np.empty((len(RK45.E), *states.T.shape))
        with np.errstate(all="ignore"):
            slopes[0] = rate(states, time).T
            while time < end:
                self._check()
                last = self._step * 1.01 >= end - time
                step = end - time if last else self._step
                for stage in range(1, len(RK45.C)):
                    probe = states + step * np.tensordot(RK45.A[stage, :stage], slopes[:stage], 1).T
                    slopes[stage] = rate(probe, time + RK45.C[stage] * step).T
                moved = states + step * np.tensordot(RK45.B, slopes[:-1], 1).T
                slopes[-1] = rate(moved, time + step).T
                errors = np.abs(step * np.tensordot(RK45.E, slopes, 1).T) / (1 + np.abs(states))
                errors = np.where(np.isfinite(states), np.nan_to_num(errors, nan=1.0), 0.0).max(axis=1)
                # A switching rate never meets the tolerance, so short steps need only be stable.
                tolerance = _TOLERANCE if step > self._longest / 32 else 1e-3
                worst = errors.max(initial=1e-300)
                if worst <= tolerance or step < self._longest * 1e-6:
                    moved[errors > tolerance] = np.nan
                    states, time, slopes[0] = moved, end if last else time + step, slopes[-1]
                    if last:
                        break
                factor = np.clip(0.9 * (tolerance / worst) ** 0.2, 0.2, 4.0)
                self._step = float(np.clip(step * factor, self._longest * 5e-7, self._longest))
        return states
