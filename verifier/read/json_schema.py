"""The JSON Schema of scenario files. It helps editors; the reader checks far more."""

from dataclasses import fields
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema

from verifier.methods import NAMES, make_method
from verifier.read.schema import ScenarioFile, StartSection

_NOTES = {
    "name": "By default, the file's stem.",
    "state": "The states' names, as [x, v], or vectors with their sizes, as {x: 12}.",
    "periodic": "For each periodic state, one period: {theta: [-pi, pi]}.",
    "discrete": "For each discrete state, its values: {mode: [0, 1, 2]}.",
    "constants": "Numbers, vectors and matrices: expressions, lists, or {file: A.npy}.",
    "sets": "Named sets, for other sets and for ray(...).",
    "controller": "Networks, definitions and the controller's own states.",
    "plant": "The equations: `next` for a map, or `rate` for a differential equation.",
    "noise": "Random, and independent between steps. Named after a state, it is added to it; otherwise it is new.",
    "disturbance": "Bounded and as bad as can be: [low, high]. Named after a state, it is added to it.",
    "control": "Free inputs, for level sets and training: [low, high].",
    "initial": "The set of starts. In a box, an axis may be random: {mean: 0, std: 0.1}.",
    "domain": "The box in which the grid, polytope, invariant and level-set methods compute.",
    "property": "What every run must do.",
    "reward": "What one step or period earns.",
    "methods": "Preferred settings for each method.",
    "network": "One network, or a list of them.",
    "file": "The network's file, relative to the scenario's.",
    "inputs": "Expressions; by default, the state.",
    "outputs": "A name for each output, as [a, b], or one for the whole vector, as u.",
    "tensor": "The output or inner tensor to read; by default, the first output.",
    "define": "Names for expressions, in any order.",
    "period": "With a `rate` plant, the time between samples; 0 is continuous feedback.",
    "next": "For each state, its value after the step or period.",
    "rate": "For each state, its derivative.",
    "horizon": "Steps for `next`, time for `rate`, or `unbounded`.",
    "avoid": "A run fails on entering this set.",
    "stay": "A run fails on leaving this set.",
    "reach": "A run ends on entering this set, and fails if it has not by the horizon.",
    "max_risk": "The largest probability of failure that counts as safe.",
}
_SET = {"$ref": "#/$defs/Set"}


class _Generator(GenerateJsonSchema):
    """A key may be left out, but not left empty."""

    def nullable_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    models = [(ScenarioFile, "validation"), (StartSection, "validation")]
    parts = models_json_schema(models, schema_generator=_Generator)[1]["$defs"]  # type: ignore[arg-type]
    for part in parts.values():
        for key, entry in part["properties"].items():
            entry.update(_SET if key in ("initial", "avoid", "stay", "reach") else {})
            entry.update({"description": _NOTES[key]} if key in _NOTES else {})
    top = parts.pop("ScenarioFile")
    keys, numbers = top["properties"], parts["StartSection"]["properties"]["mean"]
    keys["name"]["type"] = ["string", "number"]
    keys["sets"]["additionalProperties"] = _SET
    keys["methods"] |= _mapping({name: _settings(name) for name in NAMES})
    sets = {"type": "array", "items": _SET, "minItems": 1}
    forms = dict.fromkeys(["polygon", "robot", "axes", "during"], numbers) | {"all": sets}
    forms |= {"set": _SET, **{key: {"anyOf": [_SET, numbers]} for key in ("room", "obstacles")}}  # or states
    box = {"additionalProperties": {"anyOf": [numbers, {"$ref": "#/$defs/StartSection"}]}, "minProperties": 1}
    parts["Set"] = {"anyOf": [{"type": "string"}, sets, _mapping(forms) | box]}
    return {"$schema": _Generator.schema_dialect, **top, "title": "loop-verifier scenario", "$defs": parts}


def _mapping(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _settings(name: str) -> dict[str, Any]:
    method = make_method(name, {})
    described = {field.name: {"default": getattr(method, field.name)} for field in fields(method)}
    return _mapping(described) | {"description": (method.__doc__ or "").partition("\n")[0]}
