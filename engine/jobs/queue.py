"""Queueing a job for the detached worker."""

import os
import subprocess
import sys
import time

from filelock import BaseFileLock, FileLock, Timeout

from engine import paths
from engine.core.config import RunConfig
from engine.jobs.records import Job, list_jobs

START_SECONDS = 10


def submit(config: RunConfig) -> Job:
    job = Job.new(config)
    job.save()
    _ensure_worker()
    return job


def watch() -> list[Job]:
    """The recent jobs. If some are queued behind a worker that died, another is started."""
    jobs = list_jobs()
    if any(job.state == "queued" for job in jobs):
        _ensure_worker()
    return jobs


def worker_lock() -> BaseFileLock:
    return FileLock(paths.home() / "worker.lock")


def worker_command() -> list[str]:
    return [sys.executable, "-P", "-m", "engine.jobs.worker"]


def _worker_alive() -> bool:
    try:
        with worker_lock().acquire(timeout=0):
            return False
    except Timeout:
        return True


def _ensure_worker() -> None:
    """Start a worker if there is none. Callers take turns and wait for it, so only one starts."""
    with FileLock(paths.home() / "worker-start.lock"):
        if _worker_alive():
            return
        with (paths.home() / "worker.log").open("ab") as log:
            process = subprocess.Popen(
                worker_command(),
                cwd=paths.home(),
                env=os.environ | {"LAYERSCOPE_HOME": str(paths.home())},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        deadline = time.monotonic() + START_SECONDS
        while process.poll() is None and not _worker_alive() and time.monotonic() < deadline:
            time.sleep(0.03)
