"""Running one job to its end. The worker, the command line and Python all come through here."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from tqdm.auto import tqdm

from engine import paths
from engine.analyses import ANALYSES
from engine.core.config import RunConfig
from engine.core.errors import CancelledError, LayerscopeError, StoreBusyError
from engine.core.progress import Progress
from engine.jobs.estimates import estimate
from engine.jobs.inputs import inputs_key
from engine.jobs.records import Job
from engine.store import database, folders, queries

if TYPE_CHECKING:
    from engine.model.model import Model

logger = logging.getLogger(__name__)
REPORT_SECONDS = 0.2


def run_here(config: RunConfig, progress: bool = True, live: "Model | None" = None) -> str:
    """Run a config in this process, store its results, and return the run's id.

    `live` is the caller's loaded model, which stands in for the one that the config would open.
    """
    job = Job.new(config)
    shape = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
    with tqdm(total=1, bar_format=shape, leave=False, disable=None if progress else True) as bar:

        def draw(job: Job) -> None:
            bar.n = job.fraction
            bar.set_description_str(job.stage, refresh=False)
            left = job.seconds_left
            bar.set_postfix_str("" if left is None else f"{tqdm.format_interval(left)} left")

        execute(job, draw, live)
    return job.id


def execute(
    job: Job, observe: Callable[[Job], None] = lambda _: None, live: "Model | None" = None
) -> None:
    """Run a job and record how it ended. A failure is recorded and then raised."""
    with attended(job):
        _compute(job, Progress(_reporter(job, observe)), live)
        job.state = "done"
        try:
            database.commit_waiting()
        except StoreBusyError as error:
            job.message = f"{error} The run is safe, and is added the next time the store opens."
            logger.warning(job.message)


@contextmanager
def attended(job: Job) -> Iterator[None]:
    """Hold a job as running. The block sets its state if it ends well."""
    with job.lock():
        try:
            job.state = "running"
            job.save()
            yield
        except (CancelledError, KeyboardInterrupt):
            job.state = "done" if job.state == "done" else "cancelled"
            raise
        except Exception as error:
            job.message, job.field = failure_text(error), getattr(error, "field", None)
            job.state = "done" if job.state == "done" else "failed"
            raise
        finally:
            with suppress(OSError):
                job.save()


def failure_text(error: Exception) -> str:
    expected = isinstance(error, LayerscopeError | OSError)
    return str(error) if expected else f"{type(error).__name__}: {error}"


def _compute(job: Job, progress: Progress, live: "Model | None") -> None:
    started = time.monotonic()
    config = ANALYSES[job.kind].config(**job.config)
    database.require_usable()
    progress.stage("Starting")
    estimate(config, queries.stored_run, live).require_room(paths.home())
    key = inputs_key(config, live)
    # These load torch, so they wait until the run is known to fit.
    from engine.core.cache import Cache
    from engine.jobs.compute import compute, open_context

    cache = Cache(paths.folder("cache"), job.cache_log)
    try:
        outcome = compute(
            config, open_context(config, queries.stored_run, cache, progress, live), key
        )
        progress.stage("Saving")
        folders.publish(job.id, config, outcome, time.monotonic() - started, cache.used)
    finally:
        cache.trim()


def _reporter(job: Job, observe: Callable[[Job], None]) -> Callable[[Progress], None]:
    last = 0.0

    def report(progress: Progress) -> None:
        nonlocal last
        if progress.warning != job.message:
            job.message = progress.warning
            logger.warning(job.message)
        elif progress.done and time.monotonic() - last < REPORT_SECONDS:
            return
        last = time.monotonic()
        if job.cancel_requested:
            raise CancelledError("The run was cancelled.")
        job.stage, job.fraction = progress.name, progress.fraction
        job.seconds_left = progress.seconds_left
        job.save()
        observe(job)

    return report
