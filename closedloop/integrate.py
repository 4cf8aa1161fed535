"""Dormand-Prince steps for a batch of runs that share one clock. An estimate, not an enclosure."""

from collections.abc import Callable

import numpy as np

from closedloop.arrays import Floats

_TOLERANCE = 1e-8

# Dormand and Prince's tableau. scipy has it too, but importing that would add a seventh to a short command.
_STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_TIMES = (1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1)
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)


class Integrator:
    """Remembers its step size from call to call."""

    def __init__(self, longest: float, check: Callable[[], None]) -> None:
        self._longest = self._step = longest
        self._check = check

    def advance(self, rate: Callable[[Floats, float], Floats], states: Floats, time: float, end: float) -> Floats:
        """The (n, states) solution at `end`. Runs that blow up come back as not finite."""
        slopes = np.empty((len(_ERROR), *states.T.shape))
        with np.errstate(all="ignore"):
            slopes[0] = rate(states, time).T
            while time < end:
                self._check()
                last = self._step * 1.01 >= end - time
                step = end - time if last else self._step
                for stage, (weights, share) in enumerate(zip(_STAGES, _TIMES, strict=True), start=1):
                    moved = states + step * np.tensordot(weights, slopes[:stage], 1).T  # the last is the step's end
                    slopes[stage] = rate(moved, time + share * step).T
                errors = np.abs(step * np.tensordot(_ERROR, slopes, 1).T) / (1 + np.abs(states))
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
