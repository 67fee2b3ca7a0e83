"""Lists of runs, jobs and grid cells as plain text."""

from contextlib import suppress

import pandas as pd

from engine.core.errors import LayerscopeError
from engine.jobs.estimates import estimate
from engine.jobs.grid.plan import Cell
from engine.jobs.records import Job
from engine.store.queries import stored_run
from engine.store.report import printable


def job_text(job: Job) -> str:
    detail = f"{job.stage}, {job.fraction:.0%}" if job.state == "running" else job.message
    return printable(f"{job.id}  {job.state}  {detail}".rstrip())


def runs_text(runs: pd.DataFrame, jobs: list[Job]) -> str:
    table = runs[["run_id", "kind", "model", "data", "name"]].assign(
        created_utc=runs["created"].dt.strftime("%Y-%m-%d %H:%M"),
        checks=runs["failed_checks"].map(lambda failed: "FAIL" if failed else "PASS"),
        example=runs["example"].map({True: "example", False: ""}),
    )
    unfinished = [job_text(job) for n, job in enumerate(jobs) if job.live or _just_failed(n, job)]
    listed = table.to_string(index=False) if len(table) else "No stored runs."
    return printable("\n".join([*unfinished, listed]))


def cell_text(cell: Cell) -> str:
    state = f"failed: {cell.error}" if cell.error else cell.run_id or "to run"
    return printable(f"{cell.title}: {state}")


def plan_text(cells: list[Cell]) -> str:
    """The cells, with what each open one is estimated to need here."""
    lines = []
    for cell in cells:
        lines.append(cell_text(cell))
        with suppress(
            LayerscopeError, OSError
        ):  # The cell will fail with that, when its turn comes.
            lines[-1] += f". {estimate(cell.config, stored_run)}" if cell.open else ""
    stored, todo = sum(bool(cell.run_id) for cell in cells), sum(cell.open for cell in cells)
    return "\n".join([f"{len(cells)} cells: {stored} stored, {todo} to run.", *lines, ""])


def _just_failed(rank: int, job: Job) -> bool:
    return rank < 3 and job.state == "failed"
