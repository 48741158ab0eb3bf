"""Changes a spec before it is validated, for `--set a.b=VALUE` and for the spec's `demo` block."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bcbench.core.errors import BcbenchError
from bcbench.core.settings import match_case_insensitive
from bcbench.spec.document import Document
from bcbench.spec.entries import iter_entries
from bcbench.spec.yaml_parser import MAX_DEPTH, parse_yaml


def split_assignment(text: str, option: str) -> tuple[str, str]:
    """Split "KEY=VALUE" into its key and value. `option` is the command-line option to name in an error."""
    key, separator, value = text.partition("=")
    if not separator or not key.strip():
        raise BcbenchError(f'{option} {text}: write it as KEY=VALUE, with an "=" and no space.')
    return key.strip(), value.strip()


def parse_assignments(texts: Iterable[str]) -> dict[str, Any]:
    """Return the settings that some `--set KEY=VALUE` options give, with each value parsed as YAML."""
    document = Document("--set", Path(), {})
    for text in texts:
        apply_override(document, text)
    return document.data


def apply_override(document: Document, text: str) -> None:
    """Apply one `--set KEY=VALUE`. A later error in that value names the option, and not the spec's line."""
    dotted_key, raw_value = split_assignment(text, "--set")
    origin = f"--set {text}"
    value, _ = parse_yaml(raw_value, origin)
    set_value(document, dotted_key, value)
    document.set_location(tuple(dotted_key.split(".")), origin)


def set_value(document: Document, dotted_key: str, value: Any) -> None:
    """Set a nested key, such as "a.b.c". A parent that is missing, a scalar or a list of entries becomes a dict."""
    *parent_keys, last_key = dotted_key.split(".", MAX_DEPTH)
    block = document.data
    for parent_key in parent_keys:
        key = match_case_insensitive(parent_key, block)
        if isinstance(block.get(key), list):
            with document.locate_errors(*parent_keys):
                block[key] = {name: settings for name, settings, _ in iter_entries(block[key])}
        elif not isinstance(block.get(key), dict):
            block[key] = {}
        block = block[key]
    block[match_case_insensitive(last_key, block)] = value
