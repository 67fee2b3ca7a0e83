"""Running a grid's open cells. One job stands for the grid, so it shows and cancels like a run."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from filelock import Timeout

from engine.core.errors import CancelledError
from engine.jobs.grid.cluster import on_cluster
from engine.jobs.grid.plan import Cell, Report, claim, look_again
from engine.jobs.records import GRID, Job
from engine.jobs.runner import attended, execute, failure_text


def run_grid(
    path: Path,
    cells: list[Cell],
    scheduler: str | None = None,
    observe: Callable[[Cell], None] = lambda _: None,
) -> None:
    """Set each open cell's `run_id` or `error`, and tell `observe` of it."""
    job, todo = Job.named(GRID, {"data": str(path)}), [cell for cell in cells if cell.open]

    def report(stage: str) -> None:
        if job.cancel_requested:
            raise CancelledError("The grid was cancelled. Its finished cells are stored.")
        done = sum(not cell.open for cell in todo)
        count = f"{done} of {len(todo)} cells"
        if failed := sum(bool(cell.error) for cell in cells):
            count += f", {failed} failed"
        job.stage = f"{count}. {stage}"
        job.fraction = done / len(todo)
        job.save()

    with attended(job):
        ended = on_cluster(scheduler, todo, report) if scheduler and todo else _here(todo, report)
        for cell in ended:
            observe(cell)
        failed = sum(bool(cell.error) for cell in cells)
        job.state = "failed" if failed else "done"
        job.message = f"{len(cells) - failed} of {len(cells)} cells are stored."


def _here(cells: list[Cell], report: Report) -> Iterator[Cell]:
    for cell in cells:
        while cell.open:
            report("Starting")
            with suppress(Timeout), claim(cell).acquire(timeout=1):
                look_again(cell)
                if cell.open:
                    _execute(cell, report)
        report("Stored")
        yield cell


def _execute(cell: Cell, report: Report) -> None:
    job = Job.new(cell.config)
    try:
        execute(job, lambda job: report(job.stage))
    except Exception as error:
        cell.error = None if job.state == "done" else failure_text(error)
    cell.run_id = job.id if job.state == "done" else None
