"""The cluster file, job scripts, and a local Dask cluster. The acceptance tests use separate workers."""

import errno
import os
import pickle
import sys
from concurrent.futures import CancelledError
from types import SimpleNamespace

import psutil
import pytest

from bcbench.core.errors import BcbenchError
from bcbench.engine.cluster.executor import DaskExecutor, open_cluster_executor
from bcbench.engine.cluster.settings import read_cluster
from bcbench.engine.job import Job
from bcbench.engine.keys import hash_component
from bcbench.engine.store import Store
from bcbench.spec.load import load_spec
from tests.engine.faults import GpuComponent, has_exited, list_attempt_pids, make_step, run_steps

pytest.importorskip("dask_jobqueue")

JOB_SETTINGS = {"cores": 4, "memory": "10GB", "walltime": "01:00:00", "scheduler_options": {"host": "127.0.0.1"}}


def list_listening_addresses():
    connections = psutil.Process().net_connections()
    return {connection.laddr for connection in connections if connection.status == psutil.CONN_LISTEN}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "exactly one of"),
        ("local:\naddress: tcp://127.0.0.1:1", "exactly one of"),
        ("slrum: {}", 'c.yaml:1: slrum: unknown key. Did you mean "slurm"'),
        ("local: {workers: 0}", "c.yaml:1: local.workers"),
        ("address: scheduler", "host and port"),
        ("slurm: {cores: 4}", "`cores` and `memory` of one job"),
        ("pbs: {cores: 4, memory: 8GB}", "Name the network"),
        ("address: tcp://127.0.0.1:1\ngpu: {jobs: 2}", "c.yaml:2: gpu: with `address`, write `gpu: true`"),
    ],
)
def test_a_bad_cluster_file_is_refused(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(BcbenchError, match=message):
        read_cluster(tmp_path / "c.yaml")


def test_a_local_cluster_listens_on_loopback_only_and_survives_crashes_and_timeouts(tmp_path):
    steps = [
        make_step(tmp_path, "a", crash_count=1),
        make_step(tmp_path, "b", None, timeout=0.3),
        make_step(tmp_path, "c", crash_count=9),
    ]
    existing_addresses = list_listening_addresses()
    with open_cluster_executor(read_cluster({"local": {"workers": 2}})) as executor:
        assert {address.ip for address in list_listening_addresses() - existing_addresses} == {"127.0.0.1"}
        scheduler = run_steps(tmp_path, executor, steps)
    assert scheduler.executed_keys == {steps[0].key}
    assert [scheduler.failures[step.key].status for step in steps[1:]] == ["timeout", "failed"]
    assert all(has_exited(pid) for name in "abc" for pid in list_attempt_pids(tmp_path, name))


@pytest.mark.skipif(os.name != "posix", reason="the fake batch system is a shell script")
@pytest.mark.parametrize(
    ("queue", "options", "directives"),
    [
        ("slurm", {}, ["#SBATCH -p short", "#SBATCH --cpus-per-task=4", "#SBATCH --mem=10G", "#SBATCH -t 01:00:00"]),
        ("pbs", {}, ["#PBS -q short", "#PBS -l walltime=01:00:00"]),
        ("sge", {"resource_spec": "h_vmem=10G"}, ["#$ -q short", "#$ -l h_vmem=10G", "#$ -l h_rt=01:00:00"]),
    ],
)
def test_job_scripts_have_the_requested_directives(tmp_path, monkeypatch, queue, options, directives):
    commands = dict.fromkeys(["sbatch", "qsub"], f'for last; do :; done; cp "$last" "{tmp_path}/$$.job"; echo $$')
    commands |= dict.fromkeys(["scancel", "qdel"], f'touch "{tmp_path}/$1.cancelled"')
    for name, script in commands.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    settings = JOB_SETTINGS | options | {"jobs": 2, "queue": "short", "walltime": "01:00:00"}
    gpu = {"queue": "gpu", "job_extra_directives": ["--gres=gpu:1"]}
    existing_addresses = list_listening_addresses()
    with open_cluster_executor(read_cluster({queue: settings, "gpu": gpu})):
        assert {address.ip for address in list_listening_addresses() - existing_addresses} == {"127.0.0.1"}
    job_files = list(tmp_path.glob("*.job"))
    *cpu_scripts, gpu_script = sorted((file.read_text() for file in job_files), key=lambda text: "GPU=1" in text)
    assert len(cpu_scripts) == 2
    assert {file.stem for file in job_files} == {file.stem for file in tmp_path.glob("*.cancelled")}
    for script in cpu_scripts:
        assert set(directives) <= set(script.splitlines()) and "gpu" not in script.replace(sys.executable, "").lower()
        for part in (sys.executable, "tcp://127.0.0.1:", "--nthreads 4", "--no-dashboard", "MEMORY=9000000000"):
            assert part in script
    assert (
        directives[0].replace("short", "gpu") in gpu_script and "--gres=gpu:1" in gpu_script and "GPU=1" in gpu_script
    )


@pytest.mark.parametrize(
    ("options", "message"), [({}, "sbatch"), ({"qeue": "a"}, "qeue"), ({"memory": "lots"}, "lots")]
)
def test_a_queue_that_cannot_be_used_gives_one_message(tmp_path, monkeypatch, options, message):
    monkeypatch.setenv("PATH", str(tmp_path))
    with (
        pytest.raises(BcbenchError, match=message),
        open_cluster_executor(read_cluster({"slurm": JOB_SETTINGS | options})),
    ):
        pass


@pytest.mark.parametrize(("gpu", "device"), [(True, "cuda"), (False, "cpu")])
def test_networks_get_the_device_of_the_cluster_and_not_of_this_machine(gpu, device):
    pytest.importorskip("timm")
    spec = load_spec({"datasets": ["idc"], "extractors": {"net": {"kind": "backbone", "model": "resnet18"}}})
    pinned = read_cluster({"address": "tcp://127.0.0.1:1", "gpu": gpu}).pin_devices(spec).extractors["net"]
    assert pinned.wanted_device == device and pinned.precision != "auto"
    if device == spec.extractors["net"].device:  # a local run reuses the cluster's steps
        assert hash_component(pinned) == hash_component(spec.extractors["net"])


def test_a_worker_with_other_libraries_or_no_access_to_the_store_refuses_the_job(tmp_path, monkeypatch):
    job = Job(Store(tmp_path / "store"), [make_step(tmp_path, "a")], os.getcwd()).copy_for_remote_worker()  # noqa: PTH109
    with pytest.raises(BcbenchError, match="shared file system"):
        job.prepare()
    job.store.root.mkdir()
    job.prepare()
    monkeypatch.setattr("bcbench.engine.job.get_version", lambda library: "0.1")
    with pytest.raises(BcbenchError, match="libraries differ"):
        job.prepare()


def test_a_queue_needs_a_walltime():
    job = {name: value for name, value in JOB_SETTINGS.items() if name != "walltime"}
    with pytest.raises(BcbenchError, match="walltime"):
        read_cluster({"slurm": job})
    assert read_cluster({"slurm": job | {"job_extra_directives": ["--time=2-00:00:00"]}}).job_count == 1


def test_a_run_stops_once_every_batch_job_has_ended(monkeypatch):
    monkeypatch.setattr("bcbench.engine.cluster.executor._POLL_INTERVAL_SECONDS", -1)
    monkeypatch.setattr("bcbench.engine.cluster.executor._RESTART_TIMEOUT_SECONDS", -1)
    workers = {}
    client = SimpleNamespace(scheduler_info=lambda n_workers: {"workers": workers})
    executor = DaskExecutor(client, read_cluster({"slurm": JOB_SETTINGS | {"jobs": 2}}), None)
    assert executor.get_capacity().worker_count == 0  # both jobs are queued
    workers["a"] = {"name": "job-0", "nthreads": 4, "resources": {}}
    assert executor.get_capacity().worker_count == 4
    workers.clear()
    assert executor.get_capacity().worker_count == 0  # the second job may still start
    workers["b"] = {"name": "job-1", "nthreads": 4, "resources": {}}
    assert executor.get_capacity().worker_count == 4
    workers.clear()
    with pytest.raises(BcbenchError, match="Every batch job has ended"):
        executor.get_capacity()


def test_a_cluster_with_no_gpu_worker_is_not_reported_as_lost(tmp_path):
    workers = {"a": {"name": "a", "nthreads": 1, "resources": {}}}
    client = SimpleNamespace(scheduler_info=lambda n_workers: {"workers": workers})
    executor = DaskExecutor(client, read_cluster({"address": "tcp://127.0.0.1:1", "gpu": True}), None)
    assert executor.get_capacity().worker_count == 1
    job = Job(Store(tmp_path), [make_step(tmp_path, "a", components=(GpuComponent(),))], str(tmp_path))
    with pytest.raises(BcbenchError, match=r"^No worker of the cluster has a GPU"):
        executor.submit(job)


@pytest.mark.parametrize(
    ("error", "client_status", "expected_prefix"),
    [
        (ModuleNotFoundError("No module named 'plugin'"), "running", "The cluster could not run a step"),
        (pickle.UnpicklingError("invalid load key"), "running", "The cluster could not run a step"),
        (PermissionError(errno.EACCES, "Permission denied"), "running", "The cluster could not run a step"),
        (OSError("Timed out trying to connect"), "running", "The cluster was lost"),
        (ConnectionResetError(errno.ECONNRESET, "Connection reset"), "running", "The cluster was lost"),
        (CancelledError("scheduler-connection-lost"), "running", "The cluster was lost"),
        (RuntimeError("ConnectionPool is closed"), "closed", "The cluster was lost"),
    ],
)
def test_only_a_connection_error_is_reported_as_a_lost_cluster(tmp_path, error, client_status, expected_prefix):
    def raise_error():
        raise error

    task = SimpleNamespace(key="task", result=raise_error, add_done_callback=lambda callback: callback(task))
    client = SimpleNamespace(status=client_status, submit=lambda *args, **kwargs: task)
    executor = DaskExecutor(client, read_cluster({"local": {"workers": 1}}), None)
    future = executor.submit(Job(Store(tmp_path), [make_step(tmp_path, "a")], str(tmp_path)))
    with pytest.raises(BcbenchError) as raised:
        future.result()
    assert str(raised.value).startswith(f"{expected_prefix} ({type(error).__name__}: {error}).")
