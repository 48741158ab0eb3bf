"""The base class of every block of settings in a spec, and the types of its values."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationInfo, model_validator

from bcbench.core.errors import SettingError, suggest_option

T = TypeVar("T")


def match_case_insensitive(value: Any, options: Iterable[str]) -> Any:
    """Return the option that equals `value` apart from letter case and surrounding whitespace, or else `value`."""
    options = list(options)
    if not isinstance(value, str) or value in options:
        return value
    return next((option for option in options if option.lower() == value.strip().lower()), value)


def list_literal_values(annotation: Any) -> list[str]:
    """Return the strings of every `Literal` in a type annotation, at any depth."""
    if get_origin(annotation) is Literal:
        return [value for value in get_args(annotation) if isinstance(value, str)]
    return [value for argument in get_args(annotation) for value in list_literal_values(argument)]


class Settings(BaseModel):
    """Immutable settings. Keys and `Literal` values are case-insensitive, and an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _normalize_letter_case(cls, raw_settings: Any) -> Any:
        if raw_settings is None:
            return {}
        if not isinstance(raw_settings, dict):
            return raw_settings
        fields = {field.alias or name: field for name, field in cls.model_fields.items()}
        settings = {}
        for raw_key, value in raw_settings.items():
            key = match_case_insensitive(raw_key, fields)
            if key in settings:
                raise SettingError(f'"{key}" is given twice. Keep one.', raw_key)
            if key in fields:
                value = match_case_insensitive(value, list_literal_values(fields[key].annotation))
            elif cls.model_config["extra"] == "forbid":
                raise SettingError(f"unknown key. {suggest_option(key, fields)}", raw_key)
            settings[key] = value
        return settings


def _convert_scalar_to_text(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def _resolve_spec_path(path: Path, info: ValidationInfo) -> Path:
    return (info.context or {}).get("base", Path()) / path.expanduser()


def _wrap_in_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Name = Annotated[str, BeforeValidator(_convert_scalar_to_text)]
"""A name, label or column. YAML may have parsed it as a number or a boolean."""

SpecPath = Annotated[Path, BeforeValidator(_convert_scalar_to_text), AfterValidator(_resolve_spec_path)]
"""A path, relative to the spec's file."""

OneOrMany = Annotated[list[T], BeforeValidator(_wrap_in_list)]
"""A list. A single item is converted to a list of that item."""
