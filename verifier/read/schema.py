"""The keys of a scenario file and the types of their values. Sets have a reader of their own."""

import math
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainValidator, ValidationError, field_validator

from closedloop.errors import ScenarioError, shorten, suggest
from verifier.read.document import Document, Key, dotted

MAX_NAMED = 2000
"""States, or outputs of one network."""


def formula(value: object) -> str:
    """A number or an expression, as text."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ScenarioError(f"a number or an expression is needed, not `{shorten(value)}`.")
    if isinstance(value, float) and not math.isfinite(value):
        raise ScenarioError(f"a finite number is needed, not {value}. To leave one side free, use an inequality.")
    return str(value)


def interval(value: object) -> tuple[str, str]:
    if not isinstance(value, list) or len(value) != 2:
        raise ScenarioError(f"an interval is [low, high], with points in decimals, not `{shorten(value)}`.")
    return formula(value[0]), formula(value[1])


def formulas(value: object) -> Any:
    """A number or an expression, or lists of them."""
    if isinstance(value, dict) and "file" in value:
        raise ScenarioError("a file is read only by `constants`. Name it there, and use that name here.")
    return [formulas(item) for item in value] if isinstance(value, list) else formula(value)


def _constant(value: object) -> Any:
    if not isinstance(value, dict):
        return formulas(value)
    if value.keys() != {"file"} or not isinstance(value["file"], str):
        raise ScenarioError(f"a constant is a number, a list or `{{file: A.npy}}`, not `{shorten(value)}`.")
    return value


def _sized_names(value: object) -> list[tuple[str, int]]:
    """From `[a, b]`, `{x: 3, y: 1}` or `[{x: 3}, y]`."""
    if not isinstance(value, list | dict) or not value:
        raise ScenarioError(
            f"a list of names, such as [a, b], or of sizes, such as {{x: 3}}, is needed, not `{shorten(value)}`."
        )
    sized: list[tuple[Any, Any]] = []
    for item in value if isinstance(value, list) else [value]:
        sized += item.items() if isinstance(item, dict) and item else [(item, 1)]
    for name, size in sized:
        if not isinstance(name, str):
            raise ScenarioError(f"`{shorten(name)}` is not a name. Use letters, digits and `_`.")
        if type(size) is not int or size < 1:
            raise ScenarioError(f"the size of `{name}` must be a whole number of at least 1, not `{shorten(size)}`.")
    if sum(size for _, size in sized) > MAX_NAMED:
        raise ScenarioError(f"there are more than the limit of {MAX_NAMED:,} elements. Use fewer.")
    return sized


def _outputs(value: object) -> str | list[tuple[str, int]]:
    return value if isinstance(value, str) else _sized_names(value)


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


_Number = float | str
_Numbers = _Number | list[_Number | list[_Number]]
_Sizes = list[str | dict[str, int]] | dict[str, int]

Formula = Annotated[str, PlainValidator(formula, json_schema_input_type=_Number)]
Formulas = Annotated[Any, PlainValidator(formulas, json_schema_input_type=_Numbers)]
Interval = Annotated[tuple[str, str], PlainValidator(interval, json_schema_input_type=tuple[_Number, _Number])]
Constant = Annotated[Any, PlainValidator(_constant, json_schema_input_type=_Numbers | dict[Literal["file"], str])]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @field_validator("*", mode="before")
    @classmethod
    def _not_blank(cls, value: object) -> object:
        # An `avoid:` whose entries lost their indentation must not pass for no obstacles.
        if value is None:
            raise ScenarioError("there is no value. Give it one, or remove the key.")
        return value


class NetworkSection(_Section):
    file: str
    inputs: Formulas = None
    outputs: Annotated[str | list[tuple[str, int]], PlainValidator(_outputs, json_schema_input_type=_Sizes | str)]
    tensor: str | None = None


class _Part(_Section):
    network: Annotated[
        list[NetworkSection], BeforeValidator(_listed, json_schema_input_type=NetworkSection | list[NetworkSection])
    ] = []
    define: dict[str, Formulas] = {}


class ControllerSection(_Part):
    period: Formula | None = None
    next: dict[str, Formulas] = {}


class PlantSection(_Part):
    next: dict[str, Formulas] | None = None
    rate: dict[str, Formulas] | None = None


class NoiseSection(_Section):
    std: Formulas = None
    uniform: Formulas = None
    values: Formulas = None
    weights: Formulas = None
    cov: Formulas = None


class StartSection(NoiseSection):
    mean: Formulas = None


class PropertySection(_Section):
    horizon: Formula
    avoid: Any = None
    stay: Any = None
    reach: Any = None
    max_risk: Formula | None = None


class ScenarioFile(_Section):
    name: str | None = None
    state: Annotated[list[tuple[str, int]], PlainValidator(_sized_names, json_schema_input_type=_Sizes)]
    periodic: dict[str, Interval] = {}
    discrete: dict[str, Formulas] = {}
    constants: dict[str, Constant] = {}
    sets: dict[str, Any] = {}
    controller: ControllerSection | None = None
    plant: PlantSection
    noise: dict[str, NoiseSection] = {}
    disturbance: dict[str, Formulas] = {}
    control: dict[str, Formulas] = {}
    initial: Any
    domain: dict[str, Formulas] | None = None
    property: PropertySection
    reward: Formula | None = None
    methods: dict[str, dict[str, Any]] = {}


_NEEDED = {
    "string_type": "a name or text",
    "dict_type": "a mapping of `key: value` entries",
    "model_type": "a mapping of `key: value` entries",
}


def validate[Section: _Section](document: Document, section: type[Section], start: Key = ()) -> Section:
    """The entry at `start`, as a section of that kind."""
    try:
        return section.model_validate(document.entry(start))
    except ValidationError as failure:
        # A misspelt key also leaves one missing, and the spelling is the cause.
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
    key = (*start, *error["loc"])
    if key[1:3] == ("network", 0) and not isinstance(document.entry(key[:2]), list):
        key = key[:2] + key[3:]
    within = f"`{dotted(key[:-1])}`" if key[:-1] else "the scenario"
    if error["type"] == "extra_forbidden":
        known = _keys(section, error["loc"][:-1])
        hint = "Write decimals with a point." if str(key[-1]).isdigit() else suggest(str(key[-1]), known)
        raise document.error(key, f"{within} has an unknown key `{key[-1]}`. {hint}")
    if error["type"] == "missing":
        raise document.error(key[:-1], f"{within} lacks the key `{key[-1]}`. Add it.")
    if error["type"] == "value_error":
        raise document.error(key, f"for `{dotted(key)}`, {error['ctx']['error']}")
    needed = _NEEDED.get(error["type"], f"something else ({error['msg']})")
    raise document.error(key, f"`{dotted(key)}` must be {needed}, not `{shorten(error['input'])}`.")


def _keys(section: Any, key: Key) -> list[str]:
    for step in key:
        if step in section.model_fields and section is not NoiseSection:  # else it is a noise entry's name
            annotation = section.model_fields[step].annotation
            section = next(kind for kind in (annotation, *get_args(annotation)) if hasattr(kind, "model_fields"))
    return list(section.model_fields)
