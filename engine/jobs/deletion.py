"""Deleting a run, with all that the store holds of its text."""

import os
from typing import Any

from engine import paths
from engine.core import cache_files
from engine.core.errors import InputError
from engine.jobs.queue import worker_log
from engine.jobs.records import Job, list_jobs
from engine.store import editing, folders, queries, uploads


def delete(text: str) -> list[str]:
    """Remove the run whose id starts with `text` and its follow-ups, and return their ids."""
    paths.require_writable()
    doomed = editing.doomed_with(queries.find_run(text))
    staying = queries.configs()
    gone = [staying.pop(run_id) for run_id in doomed]
    with editing.deleting(doomed):
        jobs = list_jobs()
        for job in jobs:
            if job.live and _builds_on(job, doomed):
                raise InputError(f"{doomed[0]} cannot be deleted while the job {job.id} uses it.")
        texts = {text for config in gone for text in _texts(config)}
        ended = [job for job in jobs if not job.live and job.id not in staying]
        related = [job for job in ended if _concerns(job, doomed, texts)]
        others = [job for job in jobs if job not in related]
        busy = any(job.live for job in jobs)

        uploads.remove_unused(
            gone + [job.config for job in related],
            [*staying.values(), *(job.config for job in others)],
        )
        _purge_cache(doomed, others)
        if worker_log().exists():
            os.truncate(worker_log(), 0)
        for name in ("cache", "jobs"):
            paths.remove_drafts(paths.folder(name), spare_recent=busy)
        for job in related:
            job.forget()
    return doomed


def _builds_on(job: Job, run_ids: list[str]) -> bool:
    return any(run_id.startswith(parent) for parent in job.parent_ids for run_id in run_ids)


def _concerns(job: Job, run_ids: list[str], texts: set[str]) -> bool:
    """Whether a job made one of some runs, built on one, or had the same prompt or data file."""
    return job.id in run_ids or _builds_on(job, run_ids) or bool(_texts(job.config) & texts)


def _texts(config: dict[str, Any]) -> set[str]:
    """A config's prompt, and the paths of its data."""
    return {*uploads.named_paths(config), config.get("prompt") or ""} - {config.get("model"), ""}


def _purge_cache(doomed: list[str], jobs: list[Job]) -> None:
    """Remove every cache entry that no remaining run or job is known to have used.

    That covers earlier attempts on the same text, and runs that kept no list of their entries.
    """
    cache = paths.folder("cache")
    runs = [*folders.waiting(), *folders.runs_in(paths.folder("runs"))]
    own = cache_files.read_keys(run / folders.CACHE_KEYS for run in runs if run.name in doomed)
    logs = [run / folders.CACHE_KEYS for run in runs if run.name not in doomed]
    unused = {path.name for path in cache.iterdir()}
    for log in logs + [job.cache_log for job in jobs]:
        unused -= cache_files.read_keys([log])
    for key in unused:
        if key in own or cache_files.is_entry(cache / key):  # One of its own may be damaged.
            (cache / key).unlink(missing_ok=True)
