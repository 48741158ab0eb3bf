"""A spec before validation, which can attribute an error to a file and a line."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from bcbench.core.errors import BcbenchError, SettingError, suggest_option
from bcbench.core.text import read_text
from bcbench.spec.yaml_parser import KeyPath, parse_yaml

MAX_BYTES = 200_000

# Pydantic's error paths include the names of a union's alternatives, such as `literal['a']` or `OperatingPoint`.
_UNION_ALTERNATIVE = re.compile(r".*[\[\]].*|[A-Z][a-z]+([A-Z][a-z]+)*|int|float|str|bool|constrained-\w+")


@dataclass
class Document:
    """Unvalidated settings, with the location of each.

    Attributes:
        origin: The file or option that the settings came from, for messages.
        base_directory: The directory that relative paths are resolved against.
        data: Plain dicts, lists and scalars.
        locations: A location, such as "study.yaml:12", for each lower-case key path.
    """

    origin: str
    base_directory: Path
    data: Any = None
    locations: dict[KeyPath, str] = field(default_factory=dict)

    def make_error(self, key_path: KeyPath, message: str) -> BcbenchError:
        """Return an error at the location of the longest prefix of `key_path` that the document contains."""
        location = self._find_location(key_path)
        dotted_keys = ".".join(key for key in key_path if isinstance(key, str))
        if dotted_keys:
            return BcbenchError(f"{location}: {dotted_keys}: {message}")
        return BcbenchError(f"{location}: {message}")

    @contextmanager
    def locate_errors(self, *key_path: str | int) -> Iterator[None]:
        """Convert a validation error inside the block to a `BcbenchError` located at or below `key_path`."""
        try:
            with prefix_error_path(*key_path):
                yield
        except SettingError as error:
            raise self.make_error(error.key_path, str(error)) from None

    def set_location(self, key_path: KeyPath, location: str) -> None:
        self.locations[_normalize_key_path(key_path)] = location

    def _find_location(self, key_path: KeyPath) -> str:
        for length in range(len(key_path), 0, -1):
            location = self.locations.get(_normalize_key_path(key_path[:length]))
            if location:
                return location
        return self.origin


@contextmanager
def prefix_error_path(*key_path: str | int) -> Iterator[None]:
    """Convert a validation error inside the block to a `SettingError` whose path starts with `key_path`."""
    try:
        yield
    except ValidationError as error:
        inner_path, message = _describe_validation_error(error)
        raise SettingError(message, *key_path, *inner_path) from None
    except (SettingError, BcbenchError) as error:
        raise SettingError(str(error), *key_path, *getattr(error, "key_path", ())) from None


def read_document(path: Path) -> Document:
    """Parse a YAML file. Relative paths in it will be resolved against its directory."""
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise BcbenchError(f"{path}: a spec may hold at most {MAX_BYTES:,} bytes. Is this the spec, and not the data?")
    document = Document(str(path), path.parent)
    document.data = parse_document_text(read_text(path), document)
    return document


def parse_document_text(text: str, document: Document) -> Any:
    """Return the value of the YAML `text`, and record the location of each of its keys in `document`."""
    value, locations = parse_yaml(text, document.origin)
    for key_path, location in locations:
        document.set_location(key_path, location)
    return value


def _normalize_key_path(key_path: KeyPath) -> KeyPath:
    return tuple(key.strip().lower() if isinstance(key, str) else key for key in key_path)


def _describe_validation_error(error: ValidationError) -> tuple[KeyPath, str]:
    """Return the key path and the message of the most specific of pydantic's errors.

    A union gives one error for each alternative. A validator's error is preferred, and then an unknown literal's.
    """
    details = max(error.errors(), key=lambda item: (item["type"] == "value_error", item["type"] == "literal_error"))
    key_path = tuple(key for key in details["loc"] if not _UNION_ALTERNATIVE.fullmatch(str(key)))
    cause = details.get("ctx", {}).get("error")
    if cause is not None:
        return (*key_path, *getattr(cause, "key_path", ())), str(cause)
    if details["type"] == "missing":
        return key_path, "this setting is required. Add it."
    value_text = repr(details["input"])[:80]
    if details["type"] == "literal_error":
        allowed_values = re.findall("'(.*?)'", details["msg"])
        return key_path, f"{value_text} is not allowed. {suggest_option(details['input'], allowed_values)}"
    if details["type"] in ("model_type", "dict_type"):
        return key_path, f"expected settings, written as {{key: value}}, but got {value_text}."
    return key_path, f"{details['msg'].replace('Input should', 'this should')}, not {value_text}."
