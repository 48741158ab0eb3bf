"""The program of a worker process. The worker reads pickled jobs from standard input, and exits with its parent.

The reply to a job is a list of outcomes, or an error message if the job cannot be prepared. For a job with a timeout,
the worker first sends None as soon as the job is prepared.
"""

import ctypes
import gc
import os
import pickle
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import IO

from bcbench.engine.job import Job, StepOutcome

_PR_SET_PDEATHSIG = 1
_PARENT_POLL_SECONDS = 0.25


def send_message(pipe: IO[bytes], message: bytes | str | list[StepOutcome] | None) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def _serve_jobs(parent_pid: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.set_threshold(50_000)  # at the default threshold, collections take a tenth of the time of importing libraries
    threading.Thread(target=_exit_with_parent, args=[parent_pid], daemon=True).start()
    reply_pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # send what libraries print to standard error, so that it cannot corrupt the replies
    with suppress(EOFError, OSError, pickle.UnpicklingError):  # the parent has exited
        while True:
            # A job is pickled twice, so that one that cannot be unpickled is still consumed from the pipe.
            pickled_job = pickle.load(sys.stdin.buffer)
            try:
                job: Job = pickle.loads(pickled_job)
                job.prepare()
            except Exception as error:
                send_message(reply_pipe, f"A worker cannot run its steps: {error}")
                continue
            if job.timeout:
                send_message(reply_pipe, None)
            send_message(reply_pipe, job.run())
    os._exit(0)


def _exit_with_parent(parent_pid: int) -> None:
    import psutil

    if sys.platform == "linux":  # unlike the polling below, this works while native code holds the GIL
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    with suppress(psutil.Error):
        parent = psutil.Process(parent_pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_PARENT_POLL_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    _serve_jobs(int(sys.argv[1]))
