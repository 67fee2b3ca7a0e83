"""Job state, in files outside the database: `jobs/<id>.json`, `.lock`, `.cancel` and `.keys`.

Whoever runs a job holds its lock. The system frees the lock when that process dies, so a dead job
cannot go on reading "running". A job's id becomes its run's id.
"""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from filelock import BaseFileLock, Timeout
from pydantic import BaseModel, Field, ValidationError

from engine import paths
from engine.analyses import ANALYSES
from engine.core.config import RunConfig
from engine.core.errors import InputError
from engine.core.fields import Parent
from engine.jobs.lineage import pin_parents
from engine.store import folders, queries

KEPT_ENDED_JOBS = 30
GRID = "grid"  # The kind of the job that stands for a whole grid.


def new_id(kind: str) -> str:
    return f"{kind}-{os.urandom(4).hex()}"


class Job(BaseModel):
    id: str
    kind: str
    config: dict[str, Any]
    state: Literal["queued", "running", "done", "failed", "cancelled"] = "queued"
    created: float = Field(default_factory=time.time)
    stage: str = "Starting"
    fraction: float = 0
    seconds_left: float | None = None
    message: str = ""
    field: str | None = None  # The setting that a failure blames.

    @classmethod
    def new(cls, config: RunConfig) -> "Job":
        return cls.named(config.kind, pin_parents(config, queries.stored_run).asked())

    @classmethod
    def named(cls, kind: str, config: dict[str, Any]) -> "Job":
        paths.require_writable()
        for old in [job for job in list_jobs() if not job.live][KEPT_ENDED_JOBS:]:
            old.forget()
        return cls(id=new_id(kind), kind=kind, config=config)

    @property
    def live(self) -> bool:
        return self.state in ("queued", "running")

    @property
    def parent_ids(self) -> list[str]:
        fields = ANALYSES[self.kind].config.marked(Parent) if self.kind in ANALYSES else {}
        return [self.config[name] for name in fields if self.config.get(name)]

    @property
    def cancel_requested(self) -> bool:
        return self._file("cancel").exists()

    @property
    def cache_log(self) -> Path:
        """The file that lists the cache entries which the job has used."""
        return self._file("keys")

    def command(self) -> str:
        """The shell command that repeats the job, if it is one run."""
        with suppress(KeyError, ValidationError):
            return ANALYSES[self.kind].config(**self.config).command()
        return ""

    def lock(self) -> BaseFileLock:
        return paths.lock(self._file("lock"))

    def save(self) -> None:
        paths.replace_file(self._file("json"), self.model_dump_json().encode())

    def forget(self) -> None:
        for suffix in ("keys", "lock", "cancel", "json"):
            self._file(suffix).unlink(missing_ok=True)

    def _file(self, suffix: str) -> Path:
        return paths.folder("jobs") / f"{self.id}.{suffix}"


def list_jobs() -> list[Job]:
    """Every recent job in its true state, newest first."""
    jobs = []
    for path in paths.folder("jobs").glob("*.json"):
        with suppress(OSError, ValidationError):  # Forgotten meanwhile, or a file of the user's.
            job = Job.model_validate_json(path.read_bytes())
            if job.id == path.stem and job.model_fields_set == set(Job.model_fields):
                jobs.append(_in_true_state(job))
    return sorted(jobs, key=lambda job: -job.created)


def cancel(text: str) -> Job:
    """Ask the live job whose id starts with `text` to stop."""
    paths.require_writable()
    matches = [job for job in list_jobs() if job.live and job.id.startswith(text)]
    if len(matches) != 1:
        raise InputError(f"{len(matches)} queued or running jobs start with {text!r}.")
    matches[0]._file("cancel").touch(paths.PRIVATE_FILE)
    return matches[0]


def _in_true_state(job: Job) -> Job:
    """A job as its record has it, unless it was cancelled in the queue or its process has died."""
    if job.state == "queued" and job.cancel_requested:
        job.state = "cancelled"
    elif job.state == "running" and paths.writable():
        with suppress(Timeout), job.lock().acquire(timeout=0):
            job = Job.model_validate_json(job._file("json").read_bytes())  # It may just have ended.
            if job.state == "running":
                _settle(job)
    return job


def _settle(job: Job) -> None:
    """Record the end of a job whose process is gone."""
    if folders.locate(job.id):
        job.state = "done"
    elif job.cancel_requested:
        job.state = "cancelled"
    else:
        job.state = "failed"
        job.message = (
            f'Its process was killed during "{job.stage}", by a signal, a restart or for lack of '
            "memory. Start it again: it resumes from what was cached."
        )
    with suppress(OSError):  # On a full disk the state is worked out again next time.
        job.save()
