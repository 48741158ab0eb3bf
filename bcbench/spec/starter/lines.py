"""Formats the lines of a starter spec."""

import os
from pathlib import Path
from typing import Any

from bcbench.datasets.problems import format_yaml

_COMMENT_COLUMN = 27


def format_setting(key: str, value: Any, comment: str = "") -> str:
    return _append_comment(f"{key}: {format_yaml(value)}", comment)


def format_alternative(key: str, value: Any, comment: str) -> str:
    """Return a setting that is commented out."""
    return _append_comment(f"# {key}: {format_yaml(value)}", comment)


def format_comment(text: str) -> str:
    return "# " + "".join(character if character.isprintable() else " " for character in text)


def format_path(path: Path, spec_directory: Path) -> str:
    """Return `path` relative to `spec_directory`, or absolute if the relative path would start with `../..`."""
    absolute_path = path.parent.resolve() / path.name
    try:
        relative_path = Path(os.path.relpath(absolute_path, spec_directory.resolve()))
    except ValueError:  # on another drive
        return absolute_path.as_posix()
    if relative_path.parts[:2] == ("..", ".."):
        return absolute_path.as_posix()
    return relative_path.as_posix()


def _append_comment(line: str, comment: str) -> str:
    return f"{line:<{_COMMENT_COLUMN - 2}}  {format_comment(comment)}" if comment else line
