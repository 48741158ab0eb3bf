"""Generates a JSON Schema for specs, for an editor's completion and hints.

Pydantic's schema describes settings after validation, so it would reject the short forms that specs use. This one
checks keys and suggests literal values. Only `bcbench check` validates values.
"""

import json
from typing import Any, get_args, get_origin

from pydantic_core import to_jsonable_python

from bcbench.classifiers.base import Classifier
from bcbench.core.component import Component
from bcbench.core.registry import REGISTRY, get_component_class
from bcbench.core.settings import Settings, list_literal_values
from bcbench.metrics import BUILT_IN_METRICS, list_metric_aliases
from bcbench.preprocess.pipeline import Preprocess
from bcbench.spec.reference import describe_library_defaults, get_component_summary
from bcbench.spec.study import TopLevelSettings
from bcbench.splits.protocol import Protocol

Schema = dict[str, Any]

_HEADER = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "A bcbench spec", "required": ["datasets"]}
_EACH_PROPERTY = {"each": {"type": "array", "description": "Make one variant for each value."}}


def generate_schema_text() -> str:
    """Return the text of specs/bcbench.schema.json."""
    definitions: Schema = {}
    top_level = _build_settings_schema(TopLevelSettings)
    properties = top_level["properties"]
    for family, kinds in REGISTRY.items():
        if family == "metric":  # a spec only names a metric, and has no section for them
            continue
        kind_key = "source" if family == "source" else "kind"
        section_key = "datasets" if family == "source" else f"{family}s"
        for kind in kinds:
            definitions[f"{family}-{kind}"] = _build_component_schema(family, kind, kind_key)
        definitions[family] = _build_family_schema(family, kind_key)
        properties[section_key] |= _build_section_schema(family, kind_key)
    properties["protocols"]["additionalProperties"] = _build_settings_schema(Protocol)
    metric_schema = {"enum": [*BUILT_IN_METRICS, *list_metric_aliases()]}
    metric_rule = {"if": {"required": ["plugins"]}, "else": {"properties": {"metric": metric_schema}}}
    schema = _HEADER | top_level | metric_rule | {"type": "object", "definitions": definitions}
    return json.dumps(schema, separators=(",", ":")) + "\n"


def _build_family_schema(family: str, kind_key: str) -> Schema:
    """Match an entry to the definition that its `kind_key` names. Any other kind is allowed, as it may be a plugin."""
    kinds = list(REGISTRY[family])
    return {
        "properties": {kind_key: {"anyOf": [{"enum": kinds}, {"type": "string"}, {"required": ["each"]}]}},
        "allOf": [
            {
                "if": {"type": "object", "properties": {kind_key: {"const": kind}}, "required": [kind_key]},
                "then": {"$ref": f"#/definitions/{family}-{kind}"},
            }
            for kind in kinds
        ],
    }


def _build_section_schema(family: str, kind_key: str) -> Schema:
    """A section is a dict or a list of entries. An entry with no `kind_key` is of the kind that its name gives."""
    kinds = list(REGISTRY[family])
    family_reference = {"$ref": f"#/definitions/{family}"}
    return {
        "properties": {
            kind: {
                "description": get_component_summary(family, kind),
                "if": {"required": [kind_key]},
                "then": family_reference,
                "else": {"$ref": f"#/definitions/{family}-{kind}"},
            }
            for kind in kinds
        },
        "additionalProperties": family_reference,
        "items": {"anyOf": [{"enum": kinds}, {"type": ["string", "object"]}]},
    }


def _build_component_schema(family: str, kind: str, kind_key: str) -> Schema:
    cls = get_component_class(family, kind)
    schema = _build_settings_schema(cls)
    schema["properties"][kind_key] = {}
    if family == "source" and cls.modality == "images":
        schema["properties"]["preprocess"] = _build_settings_schema(Preprocess)
    if issubclass(cls, Classifier):
        for setting in describe_library_defaults(cls):
            schema["properties"][setting.name] = {"description": setting.description}
    return schema


def _build_settings_schema(cls: type[Settings]) -> Schema:
    """The schema has no `type`, because most blocks have a short form, such as `inner: 3`."""
    properties: Schema = {}
    for name, field in cls.model_fields.items():
        if field.exclude:
            continue
        annotations: Schema = {}
        if field.description:
            annotations["description"] = field.description
        if not (field.is_required() or field.default_factory or field.default in (None, {}, [])):
            annotations["default"] = to_jsonable_python(field.default)
        properties[field.alias or name] = annotations | _build_value_schema(field.annotation)
    return {"properties": properties, "additionalProperties": cls.model_config["extra"] == "allow"}


def _build_value_schema(annotation: object) -> Schema:
    schema: Schema = {}
    examples = [True, False] if annotation is bool else list_literal_values(annotation)
    if examples:
        schema["examples"] = examples
    settings_classes = _list_settings_classes(annotation)
    if len(settings_classes) == 1:
        nested_schema = _build_settings_schema(settings_classes[0])
        nested_schema["properties"] |= _EACH_PROPERTY
        schema |= nested_schema
        if get_origin(annotation) is list:
            schema["items"] = nested_schema
    return schema


def _list_settings_classes(annotation: object) -> list[type[Settings]]:
    """Return the `Settings` classes anywhere in a type annotation, other than components."""
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        return [] if issubclass(annotation, Component) else [annotation]
    return [cls for argument in get_args(annotation) for cls in _list_settings_classes(argument)]
