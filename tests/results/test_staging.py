"""Committing staged files, with a simulated kill before every file operation."""

import errno
import shutil
import threading
from pathlib import Path

import pytest

from bcbench.core.errors import BcbenchError
from bcbench.report.build import rebuild_report
from bcbench.results.directory import ResultsDirectory
from bcbench.results.ownership import LEDGER_FILE, CommandOutput
from bcbench.results.records import RunRecord
from bcbench.results.staging import commit_results, open_staging_directory, prepare_output_directory
from tests.engine.faults import read_directory_files
from tests.report.synthetic_results import SplitLayout, write_results_directory


def publish_run(directory, run_name, file_names):
    """Replace the results in `directory` with files that each contain `run_name`."""
    with open_staging_directory(directory) as staging_directory:
        for file_name in file_names:
            (staging_directory / file_name).parent.mkdir(exist_ok=True)
            (staging_directory / file_name).write_text(run_name)
        outdated = ResultsDirectory.open(directory).run.files if (directory / "run.json").exists() else []
        run = RunRecord(name=run_name, metric="auc", spec={}, datasets=[], protocols=[])
        commit_results(staging_directory, CommandOutput(directory, "run"), run, outdated)


def read_state(directory):
    """Return each file's text by relative path, with the run's name for `run.json`. The ledger is omitted."""
    state = {
        file.relative_to(directory).as_posix(): file.read_text()
        for file in directory.rglob("*")
        if file.is_file() and file.name != LEDGER_FILE
    }
    if "run.json" in state:
        state["run.json"] = ResultsDirectory.open(directory).run.name
    return state


def test_a_kill_at_any_point_leaves_the_old_results_or_the_new_and_never_a_readable_mixture(tmp_path, monkeypatch):
    directory = tmp_path / "out"
    publish_run(directory, "old", ["a", "figures/b", "tables/c"])
    (directory / "mine").write_text("notes")
    old_state = read_state(directory)
    snapshots = []

    def add_snapshot_to(method):
        def call_after_snapshot(*arguments, **options):
            snapshots.append(shutil.copytree(directory, tmp_path / str(len(snapshots))))
            return method(*arguments, **options)

        return call_after_snapshot

    with monkeypatch.context() as patch:
        for method_name in ("replace", "rename", "unlink"):
            patch.setattr(Path, method_name, add_snapshot_to(getattr(Path, method_name)))
        publish_run(directory, "new", ["a", "figures/b", "figures/d"])
    new_state = dict.fromkeys(["run.json", "a", "figures/b", "figures/d"], "new") | {"mine": "notes"}
    assert read_state(directory) == new_state
    for snapshot in snapshots:
        if (snapshot / "run.json").exists():
            visible_state = {name: text for name, text in read_state(snapshot).items() if not name.startswith(".")}
            assert visible_state in (old_state, new_state)
        prepare_output_directory(snapshot)
    recovered_states = [read_state(snapshot) for snapshot in snapshots]
    assert all(state in (old_state, new_state) for state in recovered_states)
    assert recovered_states.count(old_state) > 1
    assert recovered_states.count(new_state) > 4


def test_a_directory_at_a_files_destination_is_reported_before_anything_changes(tmp_path):
    publish_run(tmp_path, "old", ["a"])
    (tmp_path / "b").mkdir()
    with pytest.raises(BcbenchError, match="cannot be replaced"):
        publish_run(tmp_path, "new", ["a", "b"])
    assert read_state(tmp_path) == {"run.json": "old", "a": "old"}


def test_concurrent_writers_are_serialized(tmp_path):
    threads = [threading.Thread(target=publish_run, args=[tmp_path, name, ["a", name]]) for name in "uvwxyz"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    last_name = ResultsDirectory.open(tmp_path).run.name
    assert read_state(tmp_path) == dict.fromkeys(["run.json", "a", last_name], last_name)


def test_a_file_that_another_program_has_locked_is_named_and_nothing_changes(tmp_path, monkeypatch):
    write_results_directory(tmp_path, skills={"a": 1}, protocols={"p": SplitLayout(1, 1)})
    rebuild_report(tmp_path)
    before = read_directory_files(tmp_path)
    open_file = Path.open

    def refuse_locked_file(path, mode="r", *arguments, **options):
        if path == tmp_path / "leaderboard.csv" and mode not in ("r", "rb"):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return open_file(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", refuse_locked_file)
    with pytest.raises(BcbenchError, match=r"leaderboard\.csv is open in another program, such as Excel") as raised:
        rebuild_report(tmp_path)
    assert "space" not in str(raised.value)
    assert read_directory_files(tmp_path) == before
