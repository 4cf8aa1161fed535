"""The `noise` section."""

from closedloop.noise import Correlated, Discrete, Gaussian, Noise, Uniform, cholesky
from verifier.read.document import Key
from verifier.read.names import Names
from verifier.read.schema import NoiseSection, ScenarioFile

_FORMS = "{std: s}, {uniform: [low, high]}, {values: [...], weights: [...]} and {cov: [[...], ...]}"
_MOST_CORRELATED = 32


def noise_names(file: ScenarioFile, names: Names) -> dict[str, Key]:
    """Each name that has noise, and its entry. An entry such as `"x, y"` has several."""
    keys: dict[str, Key] = {}
    for entry in file.noise:
        for name in _split(entry):
            if name in keys:
                raise names.document.error(("noise", entry), f"`{name}` has noise twice. Keep one entry for it.")
            keys[name] = ("noise", entry)
    return keys


def read_noise(file: ScenarioFile, names: Names) -> dict[str, Noise]:
    """A variable keeps its place even at zero spread. A state with none is simply not noisy."""
    noise: dict[str, Noise] = {}
    for label, entry in file.noise.items():
        key, members = ("noise", label), _split(label)
        if entry.cov is not None and entry.model_fields_set == {"cov"}:
            source = _correlated(members, entry.cov, names, (*key, "cov"))
        elif len(members) > 1:
            raise names.document.error(key, "an entry for several names needs `cov` alone. Or give each its own entry.")
        else:
            source = _single(entry, names, key)
        noise.update((name, source or Gaussian(0.0)) for name in members if source or name not in file.state)
    return noise


def _split(label: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in label.split(","))


def _correlated(members: tuple[str, ...], rows: list[list[str]], names: Names, key: Key) -> Noise | None:
    error, size = names.document.error, len(members)
    if size > _MOST_CORRELATED:
        raise error(key, f"`cov` joins at most {_MOST_CORRELATED} names. Split the entry.")
    if len(rows) != size or any(len(row) != size for row in rows):
        raise error(key, f'`cov` needs {size} rows of {size} numbers. Name all that it joins, as in `"x, y":`.')
    matrix = tuple(tuple(names.number(text, key) for text in row) for row in rows)
    if any(entry and not 1e-60 <= abs(entry) <= 1e60 for row in matrix for entry in row):
        raise error(key, "`cov` has an entry outside 1e-60 to 1e60 in size. Use 0, or rescale the states.")
    if matrix != tuple(zip(*matrix, strict=True)):
        raise error(key, "`cov` is not symmetric. Give the covariance matrix.")
    if cholesky(matrix) is None:
        raise error(
            key, "`cov` is not positive semidefinite. Check it; if it was rounded, raise its diagonal a little."
        )
    return Correlated(members, matrix) if any(map(any, matrix)) else None


def _single(entry: NoiseSection, names: Names, key: Key) -> Noise | None:
    """None for a Gaussian without spread."""
    error, given = names.document.error, entry.model_fields_set
    if entry.std is not None and given == {"std"}:
        if not 0 <= (std := float(names.number(entry.std, (*key, "std")))) <= 1e100:
            raise error((*key, "std"), "`std` cannot be negative, or above 1e100. Give the standard deviation.")
        return Gaussian(std) if std else None
    if entry.uniform is not None and given == {"uniform"}:
        low, high = map(float, names.interval(entry.uniform, (*key, "uniform")))
        if max(-low, high) > 1e100:
            raise names.document.error((*key, "uniform"), "`uniform` must lie within ±1e100. Rescale the state.")
        return Uniform(low, high)
    if entry.values and given <= {"values", "weights"}:
        values = tuple(float(names.number(text, (*key, "values"))) for text in entry.values)
        texts = ["1"] * len(values) if entry.weights is None else entry.weights
        weights = tuple(float(names.number(text, (*key, "weights"))) for text in texts)
        if len(weights) != len(values) or min(weights) < 0 or not sum(weights):
            raise error((*key, "weights"), "`weights` needs one number for each value: none negative, not all 0.")
        if entry.weights is not None and abs(sum(weights) - 1) > 1e-9:
            raise error((*key, "weights"), f"`weights` add up to {sum(weights):g}. Make them add up to 1.")
        return Discrete(values, weights)
    raise error(key, f"noise is one of {_FORMS}.")
