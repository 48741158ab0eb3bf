"""The store on file systems that fail, cache failed look-ups, or lock mapped files."""

import errno
import os
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pytest

from bcbench.engine.store import CorruptEntryError, Entry, Store, StoreReadError
from tests.support import require_resource, run_engine, write_patient_table

KEY = "ab" * 16


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr("bcbench.engine.store._RETRY_DELAYS_SECONDS", (0, 0))
    store = Store(tmp_path)
    store.write(KEY, Entry({"values": np.arange(1000)}))
    return store


def fail_reads(monkeypatch, error_number, count):
    memory_map = pa.memory_map
    errors = [OSError(error_number, os.strerror(error_number))] * count

    def map_or_fail(path):
        if errors:
            raise errors.pop()
        return memory_map(path)

    monkeypatch.setattr(pa, "memory_map", map_or_fail)


@pytest.mark.parametrize("error_number", [errno.EIO, errno.ESTALE, errno.EMFILE, errno.EACCES, errno.ENOMEM])
def test_a_read_error_is_retried_and_never_deletes_the_entry(store, monkeypatch, error_number):
    fail_reads(monkeypatch, error_number, 5)
    with pytest.raises(StoreReadError, match="Nothing was deleted"):
        store.read(KEY)
    assert store.read(KEY).arrays["values"].sum() == 499_500


def test_a_corrupt_entry_is_unmapped_before_it_is_deleted(store, monkeypatch):
    require_resource(hasattr(psutil.Process, "memory_maps"), "needs a list of the process's memory maps")
    [file] = store.root.rglob("*.arrow")
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    unlink = Path.unlink

    def unlink_like_windows(path, missing_ok=False):
        if any(mapping.path == str(path) for mapping in psutil.Process().memory_maps()):
            raise PermissionError(errno.EACCES, "The file is in use")
        unlink(path, missing_ok)

    monkeypatch.setattr(Path, "unlink", unlink_like_windows)
    with pytest.raises(CorruptEntryError):
        store.read(KEY)
    assert KEY not in store


def test_a_run_survives_a_file_system_that_caches_failed_look_ups(tmp_path, monkeypatch):
    cache_expiry_times = {}
    access = os.access
    stat = Path.stat

    def is_visible(path):
        path = str(path)
        if not path.endswith(".arrow"):
            return True
        if time.monotonic() < cache_expiry_times.get(path, 0):
            return False
        if not access(path, os.F_OK):
            cache_expiry_times[path] = time.monotonic() + 0.5
        return access(path, os.F_OK)

    def stat_with_cache(path, **options):
        if not is_visible(path):
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", str(path))
        return stat(path, **options)

    spec = {
        "datasets": {"t": write_patient_table(tmp_path / "t.csv", signal=2)},
        "protocols": {"p": {"split": {"holdout": 0.5}, "tune": False}},
        "classifiers": ["lda"],
    }
    monkeypatch.setattr(os, "access", lambda path, mode: is_visible(path) and access(path, mode))
    monkeypatch.setattr(Path, "stat", stat_with_cache)
    assert run_engine(spec, tmp_path).compute_score("lda") > 0.8 and cache_expiry_times
    assert not run_engine(spec, tmp_path).executed_keys
