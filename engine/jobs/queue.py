"""Queueing a job for the detached worker."""

import os
import subprocess
import sys

from filelock import BaseFileLock, FileLock, Timeout

from engine import paths
from engine.config import RunConfig
from engine.jobs.records import Job, list_jobs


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


def _ensure_worker() -> None:
    try:
        worker_lock().acquire(timeout=0).lock.release()
    except Timeout:
        return
    with (paths.home() / "worker.log").open("ab") as log:
        subprocess.Popen(  # If two start at once, the one that gets no lock exits.
            worker_command(),
            cwd=paths.home(),
            env=os.environ | {"LAYERSCOPE_HOME": str(paths.home())},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
