"""The keys of a scenario file and the types of their values. Sets have a reader of their own."""

import math
from typing import Annotated, Any, get_args

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, ValidationError, field_validator

from closedloop.errors import ScenarioError, shorten, suggest
from verifier.read.document import Document, Key, dotted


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


Formula = Annotated[str, PlainValidator(formula)]
Interval = Annotated[tuple[str, str], PlainValidator(interval)]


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
    inputs: list[Formula] | None = None
    outputs: list[str]
    tensor: str | None = None


class _Part(_Section):
    network: NetworkSection | None = None
    define: dict[str, Formula] = {}


class ControllerSection(_Part):
    period: Formula | None = None


class PlantSection(_Part):
    next: dict[str, Formula] | None = None
    rate: dict[str, Formula] | None = None


class NoiseSection(_Section):
    std: Formula | None = None
    uniform: Interval | None = None
    values: list[Formula] | None = None
    weights: list[Formula] | None = None
    cov: list[list[Formula]] | None = None


class PropertySection(_Section):
    horizon: Formula
    avoid: Any = None
    stay: Any = None
    reach: Any = None
    max_risk: Formula | None = None


class ScenarioFile(_Section):
    name: str | None = None
    state: list[str] = Field(min_length=1)
    constants: dict[str, Formula] = {}
    sets: dict[str, Any] = {}
    controller: ControllerSection | None = None
    plant: PlantSection
    noise: dict[str, NoiseSection] = {}
    disturbance: dict[str, Interval] = {}
    control: dict[str, Interval] = {}
    initial: Any
    domain: dict[str, Interval] | None = None
    property: PropertySection
    reward: Formula | None = None
    methods: dict[str, dict[str, Any]] = {}


_NEEDED = {
    "list_type": "a list, such as [a, b]",
    "too_short": "a list with one or more entries",
    "string_type": "a name or text",
    "dict_type": "a mapping of `key: value` entries",
    "model_type": "a mapping of `key: value` entries",
}


def validate(document: Document) -> ScenarioFile:
    try:
        return ScenarioFile.model_validate(document.data)
    except ValidationError as failure:
        # A misspelt key also leaves one missing, and the spelling is the cause.
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
    key = error["loc"]
    within = f"`{dotted(key[:-1])}`" if key[:-1] else "the scenario"
    if error["type"] == "extra_forbidden":
        hint = "Write decimals with a point." if str(key[-1]).isdigit() else suggest(str(key[-1]), _keys(key[:-1]))
        raise document.error(key, f"{within} has an unknown key `{key[-1]}`. {hint}")
    if error["type"] == "missing":
        raise document.error(key[:-1], f"{within} lacks the key `{key[-1]}`. Add it.")
    if error["type"] == "value_error":
        raise document.error(key, f"for `{dotted(key)}`, {error['ctx']['error']}")
    needed = _NEEDED.get(error["type"], f"something else ({error['msg']})")
    raise document.error(key, f"`{dotted(key)}` must be {needed}, not `{shorten(error['input'])}`.")


def _keys(key: Key) -> list[str]:
    section: Any = ScenarioFile
    for step in key:
        if step in section.model_fields and section is not NoiseSection:  # else it is a noise entry's name
            annotation = section.model_fields[step].annotation
            section = next(kind for kind in (annotation, *get_args(annotation)) if hasattr(kind, "model_fields"))
    return list(section.model_fields)
