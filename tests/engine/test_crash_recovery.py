"""Complete runs with a corrupt store, a full disk, garbage collection, or an interrupt."""

import errno
import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import psutil
import pytest

import bcbench
from bcbench.classifiers.gaussian import NaiveBayes
from bcbench.core.errors import BcbenchError
from bcbench.engine.garbage_collection import collect_garbage
from bcbench.engine.progress import Progress
from bcbench.engine.steps import tuning
from bcbench.engine.store import CorruptEntryError, Entry, Store
from tests.engine.faults import has_exited, read_directory_files, wait_until, write_spec
from tests.support import run_engine, write_patient_table

requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


@pytest.fixture
def spec(tmp_path):
    return {
        "datasets": {"t": write_patient_table(tmp_path / "t.csv")},
        "protocols": {"p": {"split": {"folds": 2}}},
        "classifiers": ["lda", "naive_bayes"],
        "ensembles": {"stack": {"meta": "lda"}},
        "tuning": {"trials": 0},
    }


@pytest.fixture
def run_spec(spec, tmp_path, monkeypatch):
    """A function that runs `spec` in this process, with no figures. `out` and `store` are relative to `tmp_path`."""
    monkeypatch.setattr("bcbench.report.build.write_report", lambda analysis: None)

    def run_spec(out="out", store="store", **options):
        return bcbench.run(spec, out=tmp_path / out, store=tmp_path / store, jobs=0, **options)

    return run_spec


def assert_same_predictions(actual, expected):
    pd.testing.assert_frame_equal(*(pd.read_parquet(results.path / "predictions") for results in (actual, expected)))


def list_entry_files(directory):
    return sorted(directory.glob("store/steps/*/*.arrow"))


def replace_bytes(file, content):
    """Write a new file, because this process may still have the old one mapped."""
    file.unlink(missing_ok=True)
    file.write_bytes(content)


def test_no_flipped_bit_or_truncation_changes_the_values_that_are_read(tmp_path):
    store = Store(tmp_path / "store")
    store.write("aa", Entry({"p": np.arange(6.0)}, {"a": 1}))
    [file] = list_entry_files(tmp_path)
    original = file.read_bytes()
    detected_count = 0
    for offset in range(len(original)):
        flipped = bytearray(original)
        flipped[offset] ^= 1 << (offset % 8)
        for variant_index, content in enumerate([original[:offset], flipped]):
            replace_bytes(file, content)
            # Each variant has its own modification time, so that the store verifies its checksum.
            os.utime(file, ns=(0, 10**9 * (2 * offset + variant_index)))
            try:
                entry = store.read("aa")
                assert entry.info == {"a": 1} and entry.arrays["p"].tolist() == [0, 1, 2, 3, 4, 5]
            except CorruptEntryError:
                detected_count += 1
                assert not file.exists()
    assert detected_count > len(original)


@pytest.mark.parametrize(
    "corrupt_bytes",
    [lambda content: content[: len(content) // 2], lambda content: content.replace(b'[["', b"[[#", 1)],
    ids=["truncated", "invalid header"],
)
def test_a_run_recomputes_a_store_whose_entries_are_all_corrupt(run_spec, tmp_path, corrupt_bytes):
    expected = run_spec()
    for file in list_entry_files(tmp_path):
        replace_bytes(file, corrupt_bytes(file.read_bytes()))
    actual = run_spec("again")
    assert_same_predictions(actual, expected)
    assert actual.directory.run.steps_run == expected.directory.run.steps_run


@pytest.mark.parametrize("activity", ["stack/lda on raw", "collecting predictions"])
def test_a_run_whose_store_is_emptied_midway_still_finishes(run_spec, tmp_path, monkeypatch, activity):
    expected = run_spec("expected", store="other")
    summaries = []
    monkeypatch.setattr("bcbench.engine.scheduler._PROGRESS_INTERVAL_SECONDS", -1)

    def empty_store_once(progress: Progress):
        if progress.description == activity and not summaries:
            summaries.append(collect_garbage(Store(tmp_path / "store"), 0))

    assert_same_predictions(run_spec(observer=empty_store_once), expected)
    assert summaries[0].removed_entry_count > 4


def test_tuning_resumes_at_its_last_trial(spec, tmp_path, monkeypatch):
    spec |= {"classifiers": ["naive_bayes"], "ensembles": {}, "tuning": {"trials": 8}}
    spec["protocols"] = {"p": {"split": {"holdout": 0.3}}}
    fitted_params = []
    original_train = NaiveBayes.train
    interrupted_fit_number = None

    def train(self, *arguments):
        if len(fitted_params) + 1 == interrupted_fit_number:
            raise KeyboardInterrupt
        fitted_params.append(arguments[3])
        return original_train(self, *arguments)

    monkeypatch.setattr(NaiveBayes, "train", train)
    monkeypatch.setattr(tuning, "_CHECKPOINT_INTERVAL_SECONDS", 0)
    uninterrupted = run_engine(spec, tmp_path / "uninterrupted")
    expected_params = fitted_params.copy()
    fitted_params.clear()
    interrupted_fit_number = 12
    with pytest.raises(KeyboardInterrupt):
        run_engine(spec, tmp_path)
    interrupted_fit_number = None
    resumed = run_engine(spec, tmp_path)
    assert fitted_params == expected_params and len(expected_params) > 15
    assert (resumed.read_predictions("naive_bayes").p == uninterrupted.read_predictions("naive_bayes").p).all()
    assert not list(tmp_path.glob("store/scratch/*"))


@requires_posix
def test_a_full_disk_ends_the_run_with_one_message_and_loses_nothing(run_spec, spec, tmp_path):
    import resource

    run_spec()
    original_files = read_directory_files(tmp_path / "out")
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    spec["seed"] = 1
    for max_file_size in (100, 4000):
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, original_limits[1]))
        try:
            with pytest.raises(BcbenchError, match="cannot write to the store"):
                run_spec()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
        assert read_directory_files(tmp_path / "out") == original_files and not list(
            tmp_path.glob("store/steps/*/*.partial")
        )
    assert_same_predictions(run_spec(), run_spec("expected", store="other"))


def test_a_disk_that_fills_during_the_report_leaves_the_old_results(run_spec, spec, tmp_path, monkeypatch):
    def raise_disk_full(analysis):
        raise OSError(errno.ENOSPC, "No space left on device")

    run_spec()
    original_files = read_directory_files(tmp_path / "out")
    spec["seed"] = 1
    monkeypatch.setattr("bcbench.report.build.write_report", raise_disk_full)
    with pytest.raises(BcbenchError, match="No space left"):
        run_spec()
    assert read_directory_files(tmp_path / "out") == original_files


@pytest.mark.parametrize("option", ["store", "out"])
def test_an_unwritable_directory_is_refused_before_any_step(run_spec, tmp_path, option):
    with pytest.raises(BcbenchError, match=f"another --{option}"):
        run_spec(**{option: "t.csv/below"})
    assert not list_entry_files(tmp_path) and not (tmp_path / "out").exists()


def start_run(directory, *options):
    command = [sys.executable, "-m", "bcbench", "run", "study.yaml", "--jobs", "1", *options]
    return psutil.Popen(command, cwd=directory, stderr=subprocess.PIPE, text=True, start_new_session=True)


@requires_posix
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_exits_130_stops_the_workers_and_keeps_the_old_results(run_spec, spec, tmp_path, signal_number):
    run_spec()
    original_files = read_directory_files(tmp_path / "out")
    write_spec(tmp_path, spec | {"tuning": {"trials": 1000}})
    with start_run(tmp_path, "--out", "out", "--store", "store") as process:
        try:
            workers = wait_until(process.children)
            # A terminal sends Ctrl-C to the workers too. Here they are still starting.
            send_signal = os.killpg if signal_number == signal.SIGINT else os.kill
            send_signal(process.pid, signal_number)
            stderr = process.communicate(timeout=30)[1]
        finally:
            if process.poll() is None:
                process.kill()
    assert process.returncode == 130 and "Traceback" not in stderr and "to resume" in stderr
    assert (
        all(has_exited(worker.pid) for worker in workers) and read_directory_files(tmp_path / "out") == original_files
    )


def test_gc_removes_only_what_no_latest_run_uses(run_spec, tmp_path):
    store = Store(tmp_path / "store")
    run_spec()
    first_run_files = list_entry_files(tmp_path)
    run_spec("other", set="seed=1")
    run_spec("other", set="seed=2")
    run_spec("other", set="seed=2", only="model=lda")
    old_partial_file = first_run_files[0].with_suffix(f".{'0' * 32}.partial")
    new_partial_file = first_run_files[0].with_suffix(f".{'1' * 32}.partial")
    user_file = first_run_files[0].with_name("notes.arrow")
    for file in (old_partial_file, new_partial_file, user_file):
        file.write_text("x")
    os.utime(old_partial_file, (0, 0))
    original_files = read_directory_files(store.root)
    summary = collect_garbage(store, dry_run=True)
    assert read_directory_files(store.root) == original_files
    assert collect_garbage(store, older_than_days=1) == summary
    assert summary.removed_entry_count == len(first_run_files) - 1  # all seeds share the table
    remaining_bytes = sum(map(len, read_directory_files(store.root).values()))
    assert summary.removed_bytes == sum(map(len, original_files.values())) - remaining_bytes
    assert (old_partial_file.exists(), new_partial_file.exists()) == (False, True)
    for options in ({}, {"out": "other", "set": "seed=2"}):
        assert run_spec(**options).directory.run.steps_run == 0
    collect_garbage(store, 0)
    assert list(read_directory_files(store.root)) == [user_file.relative_to(store.root)]
    with pytest.raises(BcbenchError, match="no store here"):
        collect_garbage(Store(tmp_path))
