"""The `noise` section, and the distributions that it shares with a random start."""

from collections.abc import Callable
from fractions import Fraction

import numpy as np

from closedloop import vectors
from closedloop.errors import ScenarioError
from closedloop.noise import Correlated, Discrete, Gaussian, Noise, Uniform, cholesky
from verifier.read.document import Key
from verifier.read.names import Names
from verifier.read.schema import NoiseSection, ScenarioFile
from verifier.read.states import States, ranges, spread

_FORMS = "{std: s}, {uniform: [low, high]}, {values: [...], weights: [...]} and {cov: [[...], ...]}"
_MOST_EXACT = 32
"""Elimination in fractions is too slow for larger covariances."""
_ROUNDING = 1e-12


def read_noise(file: ScenarioFile, names: Names, states: States) -> dict[str, Noise]:
    """Declares the new variables. One keeps its place even at zero spread; a state with none is simply not noisy."""
    noise: dict[str, Noise] = {}
    seen: set[str] = set()
    for label, entry in file.noise.items():
        key, parts = ("noise", label), [part.strip() for part in label.split(",")]

        def members(size: int, parts: list[str] = parts, key: Key = key) -> list[str]:
            found = []
            for part in parts:
                if states.is_named_by(part):
                    found += [states.names[axis] for axis in states.axes(part, key)]
                else:
                    found += [part] if part in seen else names.declare_input(part, size if len(parts) == 1 else 1, key)
            return found

        with names.document.at(key):
            if len(parts) > 1 and entry.cov is None:
                raise ScenarioError("an entry for several names needs `cov` alone. Or give each its own entry.")
            for name, source in distributions(entry, names, key, members):
                if name in seen:
                    raise ScenarioError(f"`{name}` has noise twice. Keep one entry for it.")
                seen.add(name)
                if name not in states.names or source != Gaussian(0.0):
                    noise[name] = source
    return noise


def distributions(
    entry: NoiseSection, names: Names, key: Key, members: Callable[[int], list[str]]
) -> list[tuple[str, Noise]]:
    """The entry's names, which `members` gives from the size that the entry has, each with its distribution."""
    given = entry.model_fields_set - {"mean"}
    if given == {"cov"}:
        matrix = np.atleast_2d(vectors.as_array(names.constant(entry.cov, (*key, "cov"))))
        joined = members(len(matrix))
        with names.document.at((*key, "cov")):
            source = _correlated(tuple(joined), matrix)
        return [(name, source) for name in joined]
    sources = _independent(entry, given, names, key)
    found = members(len(sources))
    return list(zip(found, spread(sources, str(key[-1]), len(found)), strict=True))


def _correlated(members: tuple[str, ...], matrix: np.ndarray) -> Noise:
    size = len(members)
    if matrix.shape != (size, size):
        raise ScenarioError(
            f"`cov` needs {size} rows of {size} numbers, the shape {(size, size)}, but has {matrix.shape}. "
            'Name all that it joins, as in `"x, y":`.'
        )
    numbers = matrix.astype(float)
    if np.any((numbers != 0) & ((np.abs(numbers) < 1e-100) | (np.abs(numbers) > 1e60))):
        raise ScenarioError("`cov` has an entry outside 1e-100 to 1e60 in size. Use 0, or rescale the states.")
    if not numbers.any():
        return Gaussian(0.0)
    exact = tuple(map(tuple, matrix))
    if size <= _MOST_EXACT and (matrix == matrix.T).all() and (factor := cholesky(exact)) is not None:
        return Correlated(members, factor, exact)

    # One that was computed in floating point is a covariance only up to rounding.
    scale = np.sqrt(np.abs(np.diag(numbers)))
    allowed = _ROUNDING * np.outer(scale, scale)
    if np.any(np.abs(numbers - numbers.T) > allowed):
        raise ScenarioError("`cov` is not symmetric. Give the covariance matrix.")
    units = np.where(scale > 0, scale, 1)
    variances, directions = np.linalg.eigh(numbers / np.outer(units, units))
    kept = variances > 0.1 * _ROUNDING
    factor = scale[:, None] * directions[:, kept] * np.sqrt(variances[kept])
    if np.any(np.abs(factor @ factor.T - numbers) > allowed):
        raise ScenarioError(
            "`cov` is not positive semidefinite. Check it; if it was rounded, raise its diagonal a little."
        )
    return Correlated(members, factor, None)


def _independent(entry: NoiseSection, given: set[str], names: Names, key: Key) -> list[Noise]:
    error = names.document.error
    if given == {"std"}:
        stds = list(map(float, names.numbers(entry.std, (*key, "std"))))
        if not all(std == 0 or 1e-100 <= std <= 1e100 for std in stds):
            raise error(
                (*key, "std"),
                "`std` cannot be negative, and is 0 or from 1e-100 to 1e100. Give the standard deviation.",
            )
        return list(map(Gaussian, stds))
    if given == {"uniform"}:
        with names.document.at((*key, "uniform")):
            ends = ranges(names, entry.uniform, (*key, "uniform"), None)
            if any(max(-low, high) > 1e100 or 0 < high - low < 1e-100 for low, high in ends):
                raise ScenarioError(
                    "`uniform` must lie within ±1e100, and be no narrower than 1e-100. Rescale the state."
                )
        return [Uniform(low, high) for low, high in ends]
    if "values" in given and given <= {"values", "weights"}:
        values = tuple(map(float, names.numbers(entry.values, (*key, "values"))))
        exact = (
            [Fraction(1)] * len(values) if entry.weights is None else names.numbers(entry.weights, (*key, "weights"))
        )
        weights = tuple(map(float, exact))
        if len(weights) != len(values) or min(weights) < 0 or not sum(weights):
            raise error((*key, "weights"), "`weights` needs one number for each value: none negative, not all 0.")
        if entry.weights is not None and abs(sum(weights) - 1) > 1e-9:
            raise error((*key, "weights"), f"`weights` add up to {sum(weights):g}. Make them add up to 1.")
        return [Discrete(values, weights)]
    raise error(key, f"a distribution is one of {_FORMS}.")
