"""Queueing a job for the detached worker."""

import os
import subprocess
import sys
import time
from pathlib import Path

from filelock import BaseFileLock, Timeout

from engine import paths
from engine.core.config import RunConfig
from engine.jobs.lineage import pin_parents
from engine.jobs.records import Job, list_jobs
from engine.store import queries

START_SECONDS = 10
REPEAT_SECONDS = 2
WORKER_LOCK = "worker.lock"
START_LOCK = "worker-start.lock"


def submit(config: RunConfig) -> Job:
    job = Job.new(config)
    job.save()
    _ensure_worker()
    return job


def submit_once(config: RunConfig) -> Job:
    """Queue a job, unless the same one is live or has only just finished, as on a double click."""
    paths.require_writable()
    with paths.lock(paths.home() / START_LOCK):
        job = latest_for(config)
        under_way = job and job.live and not job.cancel_requested
        just_done = job and job.state == "done" and time.time() - job.created < REPEAT_SECONDS
        if not job or not (under_way or just_done):
            job = Job.new(config)
            job.save()
    _ensure_worker()
    return job


def latest_for(config: RunConfig) -> Job | None:
    """The newest of the recent jobs that were given this config."""
    asked = pin_parents(config, queries.stored_run).asked()
    return next((x for x in list_jobs() if (x.kind, x.config) == (config.kind, asked)), None)


def watch() -> list[Job]:
    """The recent jobs. If some are queued behind a worker that died, another is started."""
    jobs = list_jobs()
    if paths.writable() and any(job.state == "queued" for job in jobs):
        _ensure_worker()
    return jobs


def worker_lock() -> BaseFileLock:
    return paths.lock(paths.home() / WORKER_LOCK)


def worker_log() -> Path:
    """The worker's output. A worker.log from before any worker ran here is the user's own."""
    usual = paths.home() / "worker.log"
    taken = usual.exists() and not (paths.home() / WORKER_LOCK).exists()
    return paths.beside(usual) if taken or paths.beside(usual).exists() else usual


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
    with paths.lock(paths.home() / START_LOCK):
        log_path = worker_log()
        log_path.touch(paths.PRIVATE_FILE)
        if _worker_alive():
            return
        with log_path.open("ab") as log:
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
