"""Replaces a command's files in an output directory, only after the new ones are complete.

New files are written in `.bcbench.staging`. Renaming that to `.bcbench.publishing` is the commit: before it, the old
files are intact, and after it, the next process to lock the directory finishes moving the new ones in.
"""

import json
import os
import shutil
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bcbench.core.errors import BackupWarning, BcbenchError, describe_write_error, format_truncated_list
from bcbench.core.user_files import compute_file_digest
from bcbench.results.directory import RUN_FILE, ResultsDirectory, write_run
from bcbench.results.ownership import LEDGER_FILE, CommandOutput, filter_contained_paths
from bcbench.results.records import RunRecord

_LOCK_FILE = ".bcbench.lock"
_STAGING_DIRECTORY = ".bcbench.staging"
_COMMITTED_DIRECTORY = ".bcbench.publishing"
_OUTDATED_LIST_FILE = ".outdated.json"
_INDEX_FILES = (RUN_FILE, "model.json")
"""A reader opens one of these first, so they are removed before the other files change, and are moved in last."""


@contextmanager
def open_staging_directory(output_directory: Path) -> Iterator[Path]:
    """Lock `output_directory`, and yield an empty directory inside it, which is removed on exit.

    If `output_directory` or its parents have to be created, they too are removed on exit if they are empty.
    """
    from filelock import FileLock

    created_directories = [path for path in (output_directory, *output_directory.parents) if not path.exists()]
    staging_directory = output_directory / _STAGING_DIRECTORY
    lock_file = output_directory / _LOCK_FILE
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        with FileLock(lock_file):
            try:
                _finish_commit(output_directory)
                shutil.rmtree(staging_directory, ignore_errors=True)  # a killed process may have left one
                staging_directory.mkdir()
                yield staging_directory
            finally:
                shutil.rmtree(staging_directory, ignore_errors=True)
                _finish_commit(output_directory)  # Ctrl-C may have come after the commit
                with suppress(OSError):
                    lock_file.unlink()  # a process that is waiting for the lock creates the file again
    finally:
        for directory in created_directories:
            with suppress(OSError):  # the directory is not empty
                directory.rmdir()


def prepare_output_directory(output_directory: Path) -> None:
    """Clean up after any killed writer, and raise `BcbenchError` if `output_directory` is not writable."""
    try:
        with open_staging_directory(output_directory):
            pass
    except OSError as error:
        raise BcbenchError(
            f"{output_directory}: cannot write results here: {describe_write_error(error)} Or give another --out."
        ) from error


def recover_pending_commit(output_directory: Path) -> None:
    """Finish a killed process's commit, or wait for a running one's. Call this before reading the directory."""
    if (output_directory / _COMMITTED_DIRECTORY).exists():
        prepare_output_directory(output_directory)


def copy_previous_files(previous: ResultsDirectory, staging_directory: Path, names: Iterable[str]) -> None:
    """Copy files of the previous run, given by relative path, into the staging directory of the new run."""
    for name in filter_contained_paths(previous.path, names):
        (staging_directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(previous.path / name, staging_directory / name)


def commit_results(
    staging_directory: Path,
    output: CommandOutput,
    run: RunRecord,
    outdated: Iterable[str],
    replaces_other: bool = False,
) -> ResultsDirectory:
    """Call `commit_files` for a results directory, with a `run.json` that lists its files, and return that directory.

    A file in `run.files` that is neither staged nor in `outdated` is kept.
    """
    outdated = set(outdated)
    staged_names = _list_files(staging_directory) - {RUN_FILE}
    retained_names = set(run.files) - outdated
    run = run.model_copy(update={"files": sorted(staged_names | retained_names)})
    write_run(staging_directory, run)
    commit_files(staging_directory, output, outdated, replaces_other)
    return ResultsDirectory(output.directory, run)


def commit_files(
    staging_directory: Path, output: CommandOutput, outdated: Iterable[str] | None = None, replaces_other: bool = False
) -> None:
    """Move the staged files into the output directory. A file that was edited is first copied to a backup.

    Args:
        staging_directory: The directory that `open_staging_directory` yielded.
        output: The destination.
        outdated: The command's previous files to remove. The default is all of them.
        replaces_other: Whether the old files are of another study or model, in which case all of them are backed up.

    Raises:
        BcbenchError: A file that the command did not write would be replaced. Nothing has changed.
    """
    directory = output.directory
    old_digests = output.read_digests()
    staged_names = _list_files(staging_directory)
    # Every run rewrites `run.json`, even one that changes nothing else, so it has no digest.
    new_digests = {name: compute_file_digest(staging_directory / name) for name in staged_names - {RUN_FILE}}
    removed_names = old_digests.keys() - new_digests.keys()
    if outdated is not None:
        removed_names &= set(outdated)

    # Everything that can fail comes before the commit.
    for name in staged_names | removed_names:
        _check_not_locked(directory / name)
    existing_names = [name for name in new_digests if (directory / name).is_file()]
    replaced_names = [name for name in existing_names if compute_file_digest(directory / name) != new_digests[name]]
    output.reject_foreign_files(replaced_names)
    _prepare_destinations(directory, new_digests)
    backup_notice = _back_up_files(output, [*replaced_names, *removed_names], replaces_other)
    retained_digests = {name: digest for name, digest in old_digests.items() if name not in removed_names}
    output.write_ledger(staging_directory, retained_digests | new_digests)
    (staging_directory / _OUTDATED_LIST_FILE).write_text(json.dumps(sorted(removed_names)), encoding="utf-8")

    staging_directory.rename(directory / _COMMITTED_DIRECTORY)
    _finish_commit(directory)
    if backup_notice:
        warnings.warn(backup_notice, BackupWarning, stacklevel=2)


def _prepare_destinations(directory: Path, names: Collection[str]) -> None:
    """Create the parent directories of `names`. Raise `BcbenchError` if a file could not be moved to one of them."""
    outside_names = set(names).difference(filter_contained_paths(directory, names))
    if outside_names:
        raise BcbenchError(
            f"{directory / min(outside_names)} is a link to another directory. Remove it, or give another --out."
        )
    for name in names:
        destination = directory / name
        destination.parent.mkdir(parents=True, exist_ok=True)
        if destination.is_dir() or not os.access(destination.parent, os.W_OK):
            raise BcbenchError(f"{destination}: cannot be replaced. Move it away, or give another --out.")


def _back_up_files(output: CommandOutput, replaced_names: list[str], replaces_other: bool) -> str:
    """Copy the files that the command cannot regenerate. Return a notice that names the backup, or "" for none."""
    digests = output.read_digests()
    if replaces_other and not output.force:
        backup = output.copy_to_backup({*digests, *_INDEX_FILES, LEDGER_FILE})
        return f"{output.directory} held the output of another study or model. That is now in {backup}."
    edited_names = output.find_edited_files(replaced_names)
    if not edited_names:
        return ""
    verb = "had been edited" if all(digests[name] for name in edited_names) else "may have been edited"
    backup = output.copy_to_backup(edited_names)
    return f"{format_truncated_list(edited_names)} in {output.directory} {verb}, so a copy is kept in {backup}."


def check_output_file(path: Path, command: str, force: bool) -> None:
    """Raise `BcbenchError` if `path` exists, unless it is as `command` last wrote it."""
    if path.is_dir():
        raise BcbenchError(f"{path} is a directory. Give --out the name of a file.")
    output = CommandOutput(path.parent, command, force)
    output.reject_foreign_files([path.name])
    if output.find_edited_files([path.name]):
        raise BcbenchError(f"{path} has been edited. Give another --out, or add --force to replace it.")


def write_output_file(path: Path, content: bytes, command: str, force: bool) -> None:
    """Write a command's single output file, subject to `check_output_file`."""
    with open_staging_directory(path.parent) as staging_directory:
        check_output_file(path, command, force)
        (staging_directory / path.name).write_bytes(content)
        commit_files(staging_directory, CommandOutput(path.parent, command, force), outdated=())


def _check_not_locked(file: Path) -> None:
    """On Windows, a file that another program has open can be neither opened for writing nor replaced."""
    if file.is_file() and os.access(file, os.W_OK):
        file.open("r+b").close()


def _finish_commit(output_directory: Path) -> None:
    """Move the committed files into `output_directory`. This can be interrupted and repeated.

    No index file exists meanwhile, so no reader sees a mixture of two runs.
    """
    committed_directory = output_directory / _COMMITTED_DIRECTORY
    if not committed_directory.exists() or committed_directory.is_symlink():
        return
    outdated_list_file = committed_directory / _OUTDATED_LIST_FILE
    if outdated_list_file.exists():
        index_names = [name for name in _INDEX_FILES if (committed_directory / name).exists()]
        for name in index_names:
            (output_directory / name).unlink(missing_ok=True)
        for name in filter_contained_paths(output_directory, _list_files(committed_directory).difference(index_names)):
            (output_directory / name).parent.mkdir(parents=True, exist_ok=True)
            (committed_directory / name).replace(output_directory / name)
        for name in filter_contained_paths(output_directory, json.loads(outdated_list_file.read_bytes())):
            (output_directory / name).unlink(missing_ok=True)
            with suppress(OSError):  # the directory is not empty
                (output_directory / name).parent.rmdir()
        for name in index_names:
            (committed_directory / name).replace(output_directory / name)
    shutil.rmtree(committed_directory)


def _list_files(directory: Path) -> set[str]:
    names = {file.relative_to(directory).as_posix() for file in directory.rglob("*") if file.is_file()}
    return names - {_OUTDATED_LIST_FILE}
