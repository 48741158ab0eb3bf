"""Converts a component to and from its entry in `model.json`."""

from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from bcbench.classifiers.base import Classifier
from bcbench.core.component import Component
from bcbench.core.errors import BcbenchError
from bcbench.core.libraries import require_library
from bcbench.core.registry import get_kind
from bcbench.ensembles.context import Context
from bcbench.ensembles.operating import Calibration, Threshold
from bcbench.export.manifest import MANIFEST_FILE, SavedComponent
from bcbench.spec.component_registry import FAMILIES, ComponentRegistry
from bcbench.spec.document import Document

_POSTPROCESSOR_FAMILY = "step"
_POSTPROCESSOR_CLASSES: dict[str, type[Component]] = {
    "context": Context,
    "calibration": Calibration,
    "threshold": Threshold,
}
"""The learners that a spec requests through a model's setting, and that are therefore in no registry."""


def dump_component(component: Component, directory: Path) -> dict[str, Any]:
    """Return the fields of the `SavedComponent` for `component`, in the model directory `directory`."""
    family = next((name for name, base in FAMILIES.items() if isinstance(component, base)), _POSTPROCESSOR_FAMILY)
    settings = dump_settings(component, directory)
    for name in _list_meta_learner_fields(type(component)):
        settings[name] = dump_component(getattr(component, name), directory)
    return {"family": family, "kind": get_kind(component), "settings": settings}


def dump_settings(component: Component, directory: Path) -> dict[str, Any]:
    """Return the settings of `component` as JSON. Paths in `directory` become relative, so that it can be moved."""
    settings = {}
    for name, value in component.model_dump(by_alias=True).items():
        if isinstance(value, Path) and value.is_relative_to(directory):
            settings[name] = value.relative_to(directory).as_posix()
        else:
            settings[name] = to_jsonable_python(value)
    return settings


def load_component(saved: SavedComponent, directory: Path, registry: ComponentRegistry) -> Any:
    """Return the component that `dump_component` described. Its class must be built in or known to `registry`."""
    component_class: type[Component] | None
    if saved.family == _POSTPROCESSOR_FAMILY:
        component_class = _POSTPROCESSOR_CLASSES[saved.kind]
    else:
        component_class = registry.find_class(saved.family, saved.kind)
    if component_class is None:
        raise BcbenchError(
            f'the {saved.family} "{saved.kind}" comes from a plugin. Give the plugin file with --plugin.'
        )
    settings = dict(saved.settings)
    for name in _list_meta_learner_fields(component_class):
        settings[name] = load_component(SavedComponent(**settings[name]), directory, registry).copy_as_meta_learner()
    with Document(MANIFEST_FILE, directory).locate_errors(saved.kind):
        component = component_class.model_validate(
            settings, context=registry.make_validation_context(directory) | {"is_fitted": True}
        )
    for library in component.libraries:
        require_library(library, f'"{saved.kind}"')
    return component


def _list_meta_learner_fields(component_class: type[Component]) -> list[str]:
    """Return the fields that take any `Classifier`. Settings alone do not identify its class, so its kind is saved."""
    return [name for name, field in component_class.model_fields.items() if field.annotation is Classifier]
