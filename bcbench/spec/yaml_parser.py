"""Parses YAML into plain Python values, and records the line of each."""

import re
from typing import Any

import yaml

from bcbench.core.errors import BcbenchError

MAX_DEPTH = 20
MAX_VALUE_COUNT = 50_000

KeyPath = tuple[str | int, ...]
"""The keys and list indices that lead from the root of a document to a value."""

# YAML 1.2's scalars. PyYAML follows 1.1, where `1e-3` is text, `no` is false and `010` is 8.
_CONSTANTS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,30}|[1-9][0-9]{0,2}(_[0-9]{3})+)")
_FLOAT = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_MERGE_KEY = "<<"
_SPACE_REPLACEMENTS = {0xA0: " ", ord("\t"): "  "}
_PASTED_TEXT = re.compile(
    r"(?m)(?P<start>(^|[:,\[{-])[^\S\n]{0,200})"
    r"""((?P<quoted>'(''|[^'\n])*'|"(\\.|[^"\\\n])*")"""
    r"|[\u2018\u201c](?P<curly>.{0,1000}?)[\u2019\u201d](?=[^\S\n]*([,:#\]}]|$)))"
    r"|[\t\xa0]"
)


def parse_yaml(text: str, origin: str) -> tuple[Any, list[tuple[KeyPath, str]]]:
    """Return the value of `text`, and the key path and location ("origin:line") of each value inside it.

    Raises:
        BcbenchError: The text is invalid or exceeds a limit. The message starts with `origin`.
    """
    _reject_mixed_indentation(text, origin)
    root = _compose_nodes(text, origin)
    if root is None:
        return None, []
    converter = _NodeConverter(origin)
    value = converter.convert_node(root, key_path=(), depth=0, location_node=root)
    return value, converter.locations


def _reject_mixed_indentation(text: str, origin: str) -> None:
    """A tab's depth is ambiguous if other lines are indented with spaces."""
    tab_indent = re.search(r"(?m)^ *\t[ \t]*[^\s#]", text)
    if tab_indent and re.search(r"(?m)^ +[^\s#]", text):
        line_number = text.count("\n", 0, tab_indent.start()) + 1
        raise BcbenchError(
            f"{origin}:{line_number}: this is indented with a tab, and other lines with spaces. Use spaces."
        )


def _compose_nodes(text: str, origin: str) -> yaml.Node | None:
    try:
        return yaml.compose(_PASTED_TEXT.sub(_repair_pasted_text, text), yaml.SafeLoader)
    except RecursionError:
        raise BcbenchError(f"{origin}: a spec may be at most {MAX_DEPTH} levels deep. Simplify it.") from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line_number = mark.line + 1 if mark else 1
        context = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
        raise BcbenchError(
            f"{origin}:{line_number}: this is not valid YAML: {error.problem}{context}. "
            "Check the indentation, brackets and quotes, and put a space after each colon."
        ) from None
    except yaml.YAMLError:
        raise BcbenchError(f"{origin}: this is not a text file. A spec is written in YAML.") from None


def _repair_pasted_text(match: re.Match[str]) -> str:
    """Replace typographic quotes around a value, and tabs and no-break spaces outside quotes, which YAML rejects."""
    if match["curly"] is not None:
        return match["start"].translate(_SPACE_REPLACEMENTS) + "'" + match["curly"].replace("'", "''") + "'"
    if match["quoted"] is not None:
        return match["start"].translate(_SPACE_REPLACEMENTS) + match["quoted"]
    return match[0].translate(_SPACE_REPLACEMENTS)


class _NodeConverter:
    """Converts PyYAML's nodes to values. It counts them, because aliases can expand exponentially."""

    def __init__(self, origin: str) -> None:
        self.origin = origin
        self.locations: list[tuple[KeyPath, str]] = []

    def convert_node(self, node: yaml.Node, key_path: KeyPath, depth: int, location_node: yaml.Node) -> Any:
        """`location_node` gives the line to record: a value's key in a mapping, and otherwise the value itself."""
        if len(self.locations) >= MAX_VALUE_COUNT or depth > MAX_DEPTH:
            limits = f"{MAX_VALUE_COUNT:,} values, {MAX_DEPTH} levels deep"
            raise self._make_error(node, f"with its aliases expanded, a spec may hold at most {limits}. Simplify it.")
        self.locations.append((key_path, self._format_location(location_node)))
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else _parse_plain_scalar(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [
                self.convert_node(item, (*key_path, index), depth + 1, item) for index, item in enumerate(node.value)
            ]
        return self._convert_mapping(node, key_path, depth, location_node)

    def _convert_mapping(
        self, node: yaml.Node, key_path: KeyPath, depth: int, location_node: yaml.Node
    ) -> dict[str, Any]:
        merged_items: dict[str, Any] = {}
        explicit_items: dict[str, Any] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise self._make_error(key_node, "a key must be a name. Check the brackets on this line.")
            key = key_node.value
            if key in explicit_items:
                raise self._make_error(key_node, f'"{key}" is given twice. Keep one, or give the second another name.')
            if key != _MERGE_KEY:
                explicit_items[key] = self.convert_node(value_node, (*key_path, key), depth + 1, key_node)
                continue
            merged_nodes = value_node.value if isinstance(value_node, yaml.SequenceNode) else [value_node]
            for merged_node in reversed(merged_nodes):  # the first has precedence
                if not isinstance(merged_node, yaml.MappingNode):
                    raise self._make_error(key_node, "<< merges settings. Give it an alias of a block of settings.")
                merged_items |= self.convert_node(merged_node, key_path, depth + 1, location_node)
        return merged_items | explicit_items

    def _format_location(self, node: yaml.Node) -> str:
        return f"{self.origin}:{node.start_mark.line + 1}"

    def _make_error(self, node: yaml.Node, message: str) -> BcbenchError:
        return BcbenchError(f"{self._format_location(node)}: {message}")


def _parse_plain_scalar(text: str) -> bool | int | float | str | None:
    if text.lower() in _CONSTANTS:
        return _CONSTANTS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    return text
