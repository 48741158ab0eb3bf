"""Records which store entries each results directory uses, and removes the others.

A roots file, `runs/<directory digest>-<filter digest>.keys`, lists the keys of one run's plan.
"""

import math
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bcbench.core.errors import BcbenchError
from bcbench.engine.keys import compute_digest
from bcbench.engine.store import CorruptEntryError, Key, Store

_SCRATCH_DIRECTORY_NAME = re.compile(r"[0-9a-f]{32}")
_ENTRY_FILE_NAME = re.compile(r"[0-9a-f]{32}(\.arrow|\.[0-9a-f]{32}\.partial)")
_ROOTS_FILE_NAME = re.compile(r"[0-9a-f]{32}-[0-9a-f]{32}(\.keys|\.partial)")
_DEMO_DIRECTORY_NAME = re.compile(r"\w+-[0-9a-f]{8}|tmp\w{8}")
_PARTIAL_FILE_GRACE_SECONDS = 600
"""A partial file that is newer than this may belong to a run in progress."""
_SECONDS_PER_DAY = 86_400


@dataclass(frozen=True)
class GarbageSummary:
    removed_entry_count: int
    removed_bytes: int
    kept_entry_count: int
    kept_bytes: int


def register_gc_roots(store: Store, output_directory: Path, filter_text: str, keys: Iterable[Key]) -> None:
    """Record that the results in `output_directory` use `keys`.

    `filter_text` identifies the run's experiment filter. It is "" for an unfiltered run, which replaces all the earlier
    roots of that directory.
    """
    roots_directory = store.root / "runs"
    prefix = compute_digest(str(output_directory.resolve()))
    roots_file = roots_directory / f"{prefix}-{compute_digest(filter_text)}.keys"
    partial_file = roots_directory / f"{prefix}-{uuid.uuid4().hex}.partial"
    try:
        roots_directory.mkdir(parents=True, exist_ok=True)
        partial_file.write_text("\n".join(keys), encoding="ascii")
        partial_file.replace(roots_file)
        if not filter_text:
            for outdated_file in set(roots_directory.glob(f"{prefix}-*.keys")) - {roots_file}:
                outdated_file.unlink(missing_ok=True)
    except OSError as error:
        raise BcbenchError(store.describe_write_error(error)) from error


def remove_corrupt_entries(store: Store, keys: Iterable[Key]) -> None:
    """Delete the corrupt entries among `keys`. Corruption often affects many, and each would cost a round."""
    for key in keys:
        with suppress(CorruptEntryError):
            store.read(key)  # this deletes the entry if it is corrupt


def collect_garbage(store: Store, older_than_days: float | None = None, dry_run: bool = False) -> GarbageSummary:
    """Remove the entries that no roots file lists, and the partial files of killed runs.

    Only paths that match the store's naming patterns are removed.

    Args:
        older_than_days: Also remove the roots files of at least this age, and so their entries. 0 removes everything.
        dry_run: Return the summary, and remove nothing.
    """
    if not any((store.root / name).is_dir() for name in ("steps", "runs")):
        raise BcbenchError(f"{store.root}: there is no store here. Set --store to the store that `bcbench run` used.")
    max_age_seconds = math.inf if older_than_days is None else older_than_days * _SECONDS_PER_DAY
    garbage_paths, kept_paths = _partition_paths(store, max_age_seconds)
    summary = GarbageSummary(*_measure_paths(garbage_paths), *_measure_paths(kept_paths))
    if dry_run:
        return summary
    for path in garbage_paths:
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)
    return summary


def _partition_paths(store: Store, max_age_seconds: float) -> tuple[list[Path], list[Path]]:
    """Return the paths to remove, and the entries and directories to keep."""
    now = time.time()
    grace_seconds = min(max_age_seconds, _PARTIAL_FILE_GRACE_SECONDS)
    live_keys: set[str] = set()
    garbage_paths: list[Path] = []
    kept_paths: list[Path] = []

    def get_age_seconds(path: Path) -> float:
        with suppress(FileNotFoundError):
            return max(0.0, now - path.stat().st_mtime)
        return 0.0

    def add_path(path: Path, is_live: bool) -> None:
        paths = kept_paths if is_live else garbage_paths
        paths.append(path)

    for file in _find_paths(store.root / "runs", "*", _ROOTS_FILE_NAME):
        is_complete = file.suffix == ".keys"
        if get_age_seconds(file) >= (max_age_seconds if is_complete else grace_seconds):
            garbage_paths.append(file)
        elif is_complete:
            with suppress(FileNotFoundError):
                live_keys.update(file.read_text(encoding="ascii", errors="replace").split())
    for file in _find_paths(store.root / "steps", "??/*", _ENTRY_FILE_NAME):
        if file.suffix == ".arrow":
            add_path(file, is_live=file.stem in live_keys)
        else:
            add_path(file, is_live=get_age_seconds(file) < grace_seconds)
    for directory in _find_paths(store.root / "scratch", "*", _SCRATCH_DIRECTORY_NAME):
        add_path(directory, is_live=directory.name in live_keys and directory.name not in store)
    for directory in _find_paths(store.root / "demo", "*", _DEMO_DIRECTORY_NAME):
        if directory.name.startswith("tmp"):
            add_path(directory, is_live=get_age_seconds(directory) < grace_seconds)
        else:
            add_path(directory, is_live=bool(live_keys))
    return garbage_paths, kept_paths


def _find_paths(directory: Path, glob_pattern: str, name_pattern: re.Pattern[str]) -> Iterator[Path]:
    return (path for path in directory.glob(glob_pattern) if name_pattern.fullmatch(path.name))


def _measure_paths(paths: list[Path]) -> tuple[int, int]:
    """Return the number of store entries among `paths`, and the total size of `paths` in bytes."""
    byte_count = 0
    for path in paths:
        files = path.rglob("*") if path.is_dir() else [path]
        for file in files:
            with suppress(FileNotFoundError):
                byte_count += os.lstat(file).st_size
    return sum(path.suffix == ".arrow" for path in paths), byte_count
