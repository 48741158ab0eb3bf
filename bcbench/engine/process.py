"""Controls one worker process, which can be killed in the middle of native code. The process runs `worker_main`.

Each worker has its own pipes. In a pool with one shared queue, a worker that dies while idle can break the whole pool,
and a timeout cannot exclude the imports.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import suppress

from bcbench.engine import worker_main
from bcbench.engine.job import Job, StepOutcome

_THREAD_LIMIT_VARIABLES = {
    "MKL_NUM_THREADS": "1",
    "NUMBA_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "OPENCV_FOR_THREADS_NUM": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
}
# glibc otherwise returns each batch's memory to the system, and a network's next batch is slowed by page faults.
_MALLOC_VARIABLES = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": "33554432",
    "MALLOC_TRIM_THRESHOLD_": "268435456",
}
_SIGKILL_RETURN_CODE = -9


class WorkerProcess:
    """A worker subprocess, which starts at the first job, and again after a crash or a timeout."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self.is_closed = False
        self.lock = threading.Lock()

    def run_job(self, job: Job) -> list[StepOutcome]:
        """Block until the job ends, and return one outcome for each of its steps."""
        process = self._ensure_started()
        if process is None:
            return [StepOutcome("fatal", reason="the run has ended")] * len(job.steps)
        assert process.stdin and process.stdout
        timed_out = threading.Event()

        def kill_at_timeout() -> None:
            timed_out.set()
            process.kill()

        # A timer does not count the time for which the machine is suspended.
        timer = threading.Timer(min(job.timeout or 0, threading.TIMEOUT_MAX), kill_at_timeout)
        try:
            worker_main.send_message(process.stdin, pickle.dumps(job))
            reply = pickle.load(process.stdout)
            if reply is None:  # the job is prepared, so its timeout starts now
                timer.start()
                reply = pickle.load(process.stdout)
            if isinstance(reply, str):
                return [StepOutcome("fatal", reason=reply)] * len(job.steps)
            return reply
        except EOFError, OSError, pickle.UnpicklingError:
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
            return_code = _kill_process(process)
            if timed_out.is_set():
                return [StepOutcome("timeout", reason=f"stopped at its timeout of {job.timeout:g} s")]
            return [StepOutcome("crashed", reason=_describe_return_code(return_code))] * len(job.steps)
        finally:
            timer.cancel()

    def close(self) -> None:
        """Kill the process. Any thread may call this, and a running job then ends as crashed."""
        with self.lock:
            self.is_closed = True
            if self.process:
                _kill_process(self.process)

    def _ensure_started(self) -> subprocess.Popen[bytes] | None:
        """Return a live process, or None after `close`."""
        with self.lock:
            if self.is_closed:
                return None
            if self.process is None or self.process.poll() is not None:
                self.process = _start_process()
            return self.process


def _start_process() -> subprocess.Popen[bytes]:
    if sys.platform != "win32":
        # The worker inherits this thread's signal mask, so only the parent handles Ctrl-C, even during its imports.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    python_path = os.pathsep.join(path or os.curdir for path in sys.path)
    return subprocess.Popen(
        [sys.executable, "-P", "-m", worker_main.__name__, str(os.getpid())],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=_MALLOC_VARIABLES | dict(os.environ) | _THREAD_LIMIT_VARIABLES | {"PYTHONPATH": python_path},
    )


def _kill_process(process: subprocess.Popen[bytes]) -> int:
    process.kill()
    return_code = process.wait()
    for pipe in filter(None, (process.stdin, process.stdout)):
        with suppress(OSError):
            pipe.close()
    return return_code


def _describe_return_code(return_code: int) -> str:
    if return_code == _SIGKILL_RETURN_CODE:
        return "killed, perhaps for lack of memory"
    if return_code < 0:
        return signal.strsignal(-return_code) or f"signal {-return_code}"
    return f"exit status {return_code}"
