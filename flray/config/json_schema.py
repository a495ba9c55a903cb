"""A JSON Schema of the config, for editors. It knows the usual spelling of each key and name."""

from typing import Any

from flray import registry
from flray.component import Settings
from flray.config.init import Init
from flray.config.schema import FORMAT, Config
from flray.config.tuning import TUNE, Tuning

PLUGIN = {"type": "string", "pattern": ":", "description": "my_file.py:Name or package.module:Name"}

AS = {"as": {"type": "string", "description": "The name shown in tables and charts."}}
MAPPINGS = {"type": "array", "items": {"type": "object"}}

RANGE = {"type": "object", "required": [TUNE], "description": "{tune: [low, high]}"}


def json_schema() -> dict[str, Any]:
    keys = {
        key: _reference(key) if key in registry.KINDS else _section(key)
        for key in Config.model_fields
    }
    axes: dict[str, Any] = {
        key: {"type": "array", "items": keys[key]} for key in keys if key in registry.KINDS
    }
    axes["case"] = MAPPINGS | {"description": "Each value sets several keys."}
    job = {
        "exclude": MAPPINGS | {"description": "Cells that match all keys of an entry."},
        "name": {"type": "string", "description": "The MLflow experiment."},
        "tuning": _mapping(Tuning),
        "format": {"const": FORMAT},
        "grid": {"type": "object", "description": "A list for any dotted key.", "properties": axes},
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "flray job",
        "type": "object",
        "properties": keys | job,
        "additionalProperties": False,
        "$defs": {kind: _component(kind) for kind in registry.KINDS},
    }


def _reference(kind: str) -> dict[str, str]:
    return {"$ref": f"#/$defs/{kind}"}


def _section(key: str) -> dict[str, Any]:
    default = Config.model_fields[key].default
    if key == "init":
        return {"anyOf": [_mapping(Init), {"enum": ["none", None]}]}
    if isinstance(default, Settings):
        return _mapping(type(default))
    return Config.model_json_schema()["properties"][key]


def _mapping(settings: type[Settings]) -> dict[str, Any]:
    schema = settings.model_json_schema()
    for key, field in schema["properties"].items():
        field.pop("title", None)
        if key in registry.LISTS and "items" in field:
            field["items"] = _reference(registry.LISTS[key])
        elif key in registry.KINDS and "$ref" in field:
            field |= _reference(key)
        elif key in registry.KINDS and "$ref" in field.get("anyOf", [{}])[0]:
            field["anyOf"][0] = _reference(key)
            continue
        for place, form in enumerate(field.get("anyOf", ())):
            if "$ref" in form:  # a section within this one
                field["anyOf"][place] = schema["$defs"][form["$ref"].rpartition("/")[2]]
        if any(form.get("type") in ("number", "integer") for form in field.get("anyOf", [field])):
            notes = {name: field.pop(name) for name in ("description", "default") if name in field}
            schema["properties"][key] = notes | {"anyOf": [field, RANGE]}
    kept = ("type", "properties", "required", "additionalProperties")
    return {name: schema[name] for name in kept if name in schema}


def _component(kind: str) -> dict[str, Any]:
    forms = [{"enum": list(registry.built_ins(kind))}, PLUGIN]
    for name, component in registry.built_ins(kind).items():
        mapping = _mapping(component)
        mapping["properties"] = {"name": {"const": name}} | mapping["properties"] | AS
        forms.append(mapping | {"required": ["name", *mapping.get("required", ())]})
    forms.append({"type": "object", "properties": {"name": PLUGIN}, "required": ["name"]})
    return {"anyOf": forms}
