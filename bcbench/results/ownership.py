"""Tracks which files in an output directory bcbench wrote, so that no command destroys a user's file or edit.

Each directory has a ledger with the SHA-256 of the files that each command last wrote there.
"""

import json
import shutil
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from pydantic import TypeAdapter

from bcbench.core.errors import BcbenchError, format_truncated_list
from bcbench.core.user_files import compute_file_digest

LEDGER_FILE = ".bcbench-files.json"

_UNKNOWN_DIGEST = ""


@dataclass(frozen=True)
class CommandOutput:
    """The files that one command owns in one directory.

    Attributes:
        directory: The output directory.
        command: The command's name, which is its key in the ledger.
        force: Whether to replace any file, and keep no backup.
        listed_names: Files that are the command's even without a ledger, such as those that `run.json` lists.
    """

    directory: Path
    command: str
    force: bool = False
    listed_names: Collection[str] = ()

    def read_digests(self) -> dict[str, str]:
        """Return the digest that each of the command's files had when it was written, by relative path."""
        recorded = _read_ledger(self.directory).get(self.command, {})
        digests = dict.fromkeys(self.listed_names, _UNKNOWN_DIGEST) | recorded
        return {name: digests[name] for name in filter_contained_paths(self.directory, digests)}

    def reject_foreign_files(self, names: Iterable[str]) -> None:
        """Raise `BcbenchError` if any of `names` exists and is not the command's."""
        digests = self.read_digests()
        untracked_paths = [self.directory / name for name in sorted(names) if name not in digests]
        foreign_paths = [path for path in untracked_paths if path.exists()]
        if foreign_paths and not self.force:
            raise BcbenchError(
                f"{format_truncated_list(foreign_paths)} was not written by bcbench {self.command}, and "
                "would be overwritten. Give another --out, or add --force to replace it."
            )

    def find_edited_files(self, names: Iterable[str]) -> list[str]:
        """Return those of `names` that are the command's, and that differ from what it wrote or have no digest."""
        if self.force:
            return []
        digests = self.read_digests()
        existing_names = [name for name in sorted(set(names)) if name in digests and (self.directory / name).is_file()]
        return [name for name in existing_names if compute_file_digest(self.directory / name) != digests[name]]

    def write_ledger(self, staging_directory: Path, digests: dict[str, str]) -> None:
        """Write the directory's ledger into `staging_directory`, with `digests` as the command's files."""
        ledger = _read_ledger(self.directory) | {self.command: digests}
        (staging_directory / LEDGER_FILE).write_text(json.dumps(ledger, indent=1, sort_keys=True), encoding="utf-8")

    def copy_to_backup(self, names: Iterable[str]) -> Path:
        """Copy files to a new directory, and return its path.

        The backup is a sibling of `directory`, so that the relative paths in a copied `run.json` stay valid. If
        `directory` is the working directory or one of its parents, the backup is a subdirectory instead.
        """
        directory = self.directory.resolve()
        stem = directory / "backup" if Path.cwd().is_relative_to(directory) else Path(f"{directory}.backup")
        candidates = (Path(f"{stem}-{number}") for number in count(1))
        backup = next(path for path in candidates if not path.exists())
        for name in names:
            if (directory / name).is_file():
                (backup / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(directory / name, backup / name)
        return backup.relative_to(Path.cwd()) if backup.is_relative_to(Path.cwd()) else backup


def check_output_directory(path: Path) -> None:
    """Raise `BcbenchError` if `path` cannot be a command's output directory."""
    if path.exists() and not path.is_dir():
        raise BcbenchError(f"{path} is a file. Give --out a directory.")
    if path.suffix.lower() == ".xlsx":
        raise BcbenchError(f"{path}: this command writes a directory of files, not a workbook. Give --out a directory.")


def filter_contained_paths(directory: Path, names: Iterable[str]) -> list[str]:
    """Return the relative paths that stay inside `directory`. `names` may come from an untrusted file."""
    root = directory.resolve()
    return [name for name in names if (root / name).resolve().is_relative_to(root)]


def _read_ledger(directory: Path) -> dict[str, dict[str, str]]:
    """A missing or corrupt ledger reads as empty, so the files that it listed are not overwritten silently."""
    try:
        return TypeAdapter(dict[str, dict[str, str]]).validate_json((directory / LEDGER_FILE).read_bytes())
    except FileNotFoundError, NotADirectoryError, ValueError:
        return {}
