"""The syntax of a spec's components: `name: {kind, settings}`, where `{each: [a, b]}` makes one variant per value."""

from collections.abc import Iterator
from copy import deepcopy
from itertools import product
from math import prod
from typing import Any

from bcbench.core.errors import SettingError, suggest_option
from bcbench.core.experiments import matches_name
from bcbench.core.settings import match_case_insensitive
from bcbench.spec.component_registry import ComponentRegistry
from bcbench.spec.yaml_parser import KeyPath

MAX_VARIANTS = 1000


def iter_entries(section: Any) -> Iterator[tuple[str, Any, KeyPath]]:
    """Yield the name, the settings and the relative key path of each entry. A bare name's settings are None."""
    if isinstance(section, dict):
        for name, settings in section.items():
            yield str(name), settings, (str(name),)
    elif isinstance(section, list | tuple):
        for index, item in enumerate(section):
            if isinstance(item, list | tuple) or item is None:
                raise SettingError("expected a name, or name: {settings}.", index)
            for name, settings, key_path in iter_entries(item):
                yield name, settings, (index, *key_path)
    elif section is not None:
        yield str(section), None, ()


def expand_variants(name: str, settings: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield a name, such as "svm/10", and a copy of `settings` for each combination of their `each` values."""
    if settings is None:
        settings = {}
    if not isinstance(settings, dict):
        raise SettingError(f"expected settings, written as {{key: value}}, but got {settings!r}.")
    values_by_path = dict(item for key, value in settings.items() for item in _iter_each_values(value, (key,)))
    variant_count = prod(map(len, values_by_path.values()))
    if variant_count > MAX_VARIANTS:
        raise SettingError(
            f"`each` makes {variant_count:,} variants, and the limit is {MAX_VARIANTS:,}. Tune a range instead."
        )
    for values in product(*values_by_path.values()):
        variant = deepcopy(settings) if values_by_path else dict(settings)
        for key_path, value in zip(values_by_path, values, strict=True):
            block = variant
            for key in key_path[:-1]:
                block = block[key]
            block[key_path[-1]] = value
        yield "/".join([name, *map(_format_variant_label, values)]), variant


def resolve_component_names(raw_name: str, known_names: list[str], noun: str) -> list[str]:
    """Return the `known_names` that `raw_name` refers to: itself, or all its variants. `noun` is for the error."""
    entry_names = [known_name.split("/")[0] for known_name in known_names]
    name = match_case_insensitive(raw_name.strip(), [*known_names, *entry_names])
    if name in known_names:
        return [name]
    variant_names = [known_name for known_name in known_names if matches_name(name, known_name)]
    if not variant_names:
        hint = suggest_option(raw_name, known_names)
        raise SettingError(f'there is no {noun} named "{raw_name}" in this spec. {hint}')
    return variant_names


def pop_component_class(
    registry: ComponentRegistry, family: str, name: str, settings: dict[str, Any], kind_key: str = "kind"
) -> Any:
    """Remove `kind_key` from an entry's `settings`, and return that kind's class. The kind defaults to `name`."""
    explicit_kind = pop_setting(settings, kind_key)
    kind = name if explicit_kind is None else str(explicit_kind)
    component_class = registry.find_class(family, kind)
    if component_class is not None:
        return component_class
    hint = suggest_option(kind, registry.list_kinds(family))
    if explicit_kind is not None:
        raise SettingError(f'unknown {family} "{explicit_kind}". {hint}', kind_key)
    if not hint.startswith("Did you mean"):
        hint += f" Under a name of your own, add `{kind_key}:` with one of these."
    raise SettingError(f"unknown {family}. {hint}")


def pop_setting(settings: dict[str, Any], key: str) -> Any:
    """Remove `key`, in any letter case, and return its value, or None if it is absent."""
    return settings.pop(match_case_insensitive(key, settings), None)


def _iter_each_values(setting: Any, key_path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], list[Any]]]:
    """Yield the key path and the values of every `{each: [...]}` in `setting`, at any depth."""
    if not isinstance(setting, dict):
        return
    if [str(key).lower() for key in setting] != ["each"]:
        for key, nested_setting in setting.items():
            yield from _iter_each_values(nested_setting, (*key_path, key))
        return
    [values] = setting.values()
    if not isinstance(values, list) or not values:
        raise SettingError("`each` takes a list of values, such as {each: [1, 10]}.", *key_path)
    yield key_path, values


def _format_variant_label(value: Any) -> str:
    if isinstance(value, dict):
        return ",".join(f"{key}={_format_variant_label(item)}" for key, item in value.items())
    if isinstance(value, list):
        return "-".join(map(_format_variant_label, value))
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return str(value).replace("+", "")  # "+" separates the extractors of a feature set
