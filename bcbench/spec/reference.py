"""Generates the component reference, as Markdown, from the components' docstrings and fields."""

import inspect
import json
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, get_args

from pydantic_core import to_jsonable_python

from bcbench.classifiers.base import Classifier
from bcbench.core.registry import REGISTRY, get_component_class
from bcbench.core.settings import Settings, list_literal_values
from bcbench.core.source import Source
from bcbench.core.space import Choices, Range
from bcbench.ensembles.base import Ensemble
from bcbench.preprocess.pipeline import Preprocess

_BASES_WITH_SETTINGS: dict[str, type[Settings]] = {"source": Source, "classifier": Classifier, "ensemble": Ensemble}
_EXAMPLE_FEATURE_COUNT = 30
# A full stop after "l" is skipped, so that "et al." does not end a sentence.
_SENTENCE_END = re.compile(r"(?<=[^l]\.)\s")


class SettingDescription(NamedTuple):
    """One row of a table of settings, as Markdown."""

    name: str
    default: str
    description: str


def format_reference() -> str:
    """Return the text of docs/components.md."""
    blocks = ["# Components", "`bcbench components --markdown` writes this page from the code."]
    for family, kinds in REGISTRY.items():
        blocks.append(f"## {family.capitalize()}s")
        if family in _BASES_WITH_SETTINGS:
            blocks += [f"Every {family} takes:", _format_table(_describe_fields(_BASES_WITH_SETTINGS[family]))]
        if family == "classifier":
            note = f"Defaults and ranges are shown for {_EXAMPLE_FEATURE_COUNT} features."
            blocks.append(f"{inspect.getdoc(Classifier)} {note}")
        blocks += [format_component_section(family, kind) for kind in kinds]
    blocks += ["## Preprocessing", str(inspect.getdoc(Preprocess)), _format_table(_describe_fields(Preprocess))]
    return "\n\n".join(blocks)


def get_component_summary(family: str, kind: str) -> str:
    """Return the first sentence of a component's docstring."""
    docstring = " ".join(get_component_class(family, kind).__doc__.split())
    return _SENTENCE_END.split(docstring)[0]


def format_component_section(family: str, kind: str, shared: bool = False) -> str:
    """Return one component's section. With `shared`, it also lists the settings that all of `family` takes."""
    cls = get_component_class(family, kind)
    settings = list(_describe_fields(cls))
    if family == "classifier":
        settings = [*describe_library_defaults(cls), *settings]
    if not shared and family in _BASES_WITH_SETTINGS:
        family_settings = list(_describe_fields(_BASES_WITH_SETTINGS[family]))
        settings = [setting for setting in settings if setting not in family_settings]
    blocks = [f"### `{kind}`", inspect.getdoc(cls), _format_table(settings)]
    return "\n\n".join(filter(None, blocks))


def describe_library_defaults(cls: type[Classifier]) -> Iterator[SettingDescription]:
    """Yield each library setting that a classifier fixes or tunes, with its search space as the description."""
    if any(field.is_required() for field in cls.model_fields.values()):
        return
    classifier = cls()
    search_space = classifier.get_search_space(_EXAMPLE_FEATURE_COUNT)
    for name, value in classifier.get_default_params(_EXAMPLE_FEATURE_COUNT).items():
        yield SettingDescription(name, _format_value(value), _describe_tuned_values(search_space.get(name)))


def _describe_tuned_values(values: Range | Choices | None) -> str:
    if values is None:
        return ""
    if isinstance(values, Choices):
        return f"Tuned among {', '.join(map(_format_value, values.choices))}."
    scale = ", on a log scale" if values.log else ""
    return f"Tuned from {values.low:.3g} to {values.high:.3g}{scale}."


def _describe_fields(cls: type[Settings], prefix: str = "") -> Iterator[SettingDescription]:
    """Yield each field that has a description, followed by the fields of its nested settings."""
    for field_name, field in cls.model_fields.items():
        if field.exclude or not field.description:
            continue
        name = prefix + (field.alias or field_name)
        default = None if field.is_required() or field.default_factory else field.default
        default_text = "" if default in (None, {}, []) else _format_value(default)
        description = field.description
        literals = list_literal_values(field.annotation)
        if len(literals) > 1:
            description += f" One of {', '.join(f'`{literal}`' for literal in literals)}."
        yield SettingDescription(name, default_text, description)
        for nested in (field.annotation, *get_args(field.annotation)):
            if isinstance(nested, type) and issubclass(nested, Settings) and not issubclass(nested, Classifier):
                yield from _describe_fields(nested, f"{name}.")


def _format_value(value: object) -> str:
    if isinstance(value, float):
        return f"`{value:.3g}`"
    return f"`{json.dumps(to_jsonable_python(value))}`".replace('"', "")


def _format_table(settings: Iterable[SettingDescription]) -> str:
    lines = [
        f"| `{name}` | {default} | {description.replace('|', '&#124;')} |" for name, default, description in settings
    ]
    if not lines:
        return ""
    return "\n".join(["| Setting | Default | |", "| --- | --- | --- |", *lines])
