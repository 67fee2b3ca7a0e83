"""The detached worker: runs queued jobs in order, keeps the last model loaded, exits when idle."""

import logging
import os
import threading
import time
from contextlib import suppress

from filelock import Timeout

from engine.core.errors import LayerscopeError
from engine.core.process import tune_process
from engine.jobs.queue import worker_command, worker_lock
from engine.jobs.records import Job, list_jobs
from engine.jobs.runner import execute

IDLE_SECONDS = 600
POLL_SECONDS = 0.1
CANCEL_GRACE_SECONDS = 3


def main() -> None:
    tune_process()
    with suppress(Timeout):
        while True:
            with worker_lock().acquire(timeout=1):
                _drain()
            if not _next_job():  # One may have come just before the lock was let go.
                return


def _next_job() -> Job | None:
    return next((job for job in reversed(list_jobs()) if job.state == "queued"), None)


def _drain() -> None:
    idle_since = time.monotonic()
    while time.monotonic() - idle_since < IDLE_SECONDS:
        job = _next_job()
        if job is None:
            time.sleep(POLL_SECONDS)
            continue
        ended = threading.Event()
        threading.Thread(target=_enforce_cancel, args=(job, ended), daemon=True).start()
        try:
            execute(job)
        except LayerscopeError:
            pass  # The job's record has the message.
        except Exception:
            logging.exception("Job %s failed", job.id)
        ended.set()
        idle_since = time.monotonic()


def _enforce_cancel(job: Job, ended: threading.Event) -> None:
    """Restart the worker if a cancelled job is stuck in one long step, such as a download."""
    while not ended.wait(POLL_SECONDS):
        if job.cancel_requested and not ended.wait(CANCEL_GRACE_SECONDS):
            command = worker_command()
            os.execv(command[0], command)


if __name__ == "__main__":
    main()
