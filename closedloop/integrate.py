"""Dormand-Prince steps for a batch of runs. An estimate, not an enclosure."""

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


type Rate = Callable[[Floats, Floats, Floats], Floats]
"""Of (states, runs) values, each run's time, and its (constants, runs) values. It has the states' shape."""


class Integrator:
    """Each run takes its own steps, so that one at a switch holds up no other. The usual size lasts between calls."""

    def __init__(self, rate: Rate, longest: float, check: Callable[[], None]) -> None:
        self._rate, self._check = rate, check
        self._longest = self._usual = longest

    @np.errstate(all="ignore")
    def advance(self, states: Floats, constants: Floats, start: float, end: float) -> Floats:
        """The (states, runs) solution at `end`. Runs that blow up come back as not finite."""
        runs = np.arange(states.shape[1])
        times, sizes, ends = np.full(len(runs), start), np.full(len(runs), self._usual), states
        slope, last_sizes = self._rate(states, times, constants), np.empty(len(runs))
        while len(runs):
            self._check()
            is_last = sizes * 1.01 >= end - times
            steps = np.where(is_last, end - times, sizes)
            moved, next_slope, errors = self._try(states, slope, times, steps, constants)
            # A switching rate never meets the tolerance, so short steps need only be stable.
            tolerances = np.where(steps > self._longest / 32, _TOLERANCE, 1e-3)
            is_good = errors <= tolerances
            is_lost = ~is_good & (steps < self._longest * 1e-6)
            moved[:, is_lost] = np.nan
            is_done = (is_good & is_last) | is_lost
            if len(runs) == len(last_sizes):  # the usual case, which needs no scattered copy
                ends = moved
            else:
                ends[:, runs] = moved
            last_sizes[runs] = sizes
            if is_done.all():
                break
            sizes = steps * np.clip(0.9 * (tolerances / errors) ** 0.2, 0.2, 4.0)
            sizes = np.clip(sizes, self._longest * 5e-7, self._longest)
            states, slope = np.where(is_good, moved, states), np.where(is_good, next_slope, slope)
            times = times + steps * is_good
            if is_done.any():
                parts = runs, times, sizes, states, slope, constants
                runs, times, sizes, states, slope, constants = (part.compress(~is_done, axis=-1) for part in parts)
        if len(last_sizes):
            self._usual = float(np.partition(last_sizes, middle := len(last_sizes) // 2)[middle])
        return ends

    def _try(
        self, states: Floats, slope: Floats, times: Floats, steps: Floats, constants: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """The step's end, the slope there, and each run's relative error."""
        slopes = np.empty((len(_ERROR), *states.shape))
        slopes[0] = slope
        for stage, (weights, share) in enumerate(zip(_STAGES, _TIMES, strict=True), start=1):
            moved = np.tensordot(weights, slopes[:stage], 1)
            moved *= steps
            moved += states
            slopes[stage] = self._rate(moved, times + share * steps, constants)
        errors = np.abs(np.tensordot(_ERROR, slopes, 1))
        errors /= 1 + np.abs(states)
        errors = steps * errors.max(axis=0, where=np.isfinite(states), initial=0.0)
        return moved, slopes[-1], np.nan_to_num(errors, nan=1.0)
