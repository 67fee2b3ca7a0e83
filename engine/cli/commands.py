"""The sub-commands that work on the store. A docstring is its command's help."""

import csv
import logging
import os
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from engine import paths
from engine.core.errors import LayerscopeError
from engine.core.spreadsheet import inert
from engine.jobs import deletion, records
from engine.store import archive, editing, folders, queries


def runs() -> None:
    """List live jobs and stored runs."""
    from engine.cli.terminal import runs_text

    print(runs_text(queries.list_runs(), records.list_jobs()))


def show(run: str, /) -> None:
    """Print a run's results and self-checks, or a job's state.

    Args:
        run: A run id, or the start of one.
    """
    from engine.cli.terminal import job_text
    from engine.store.report import run_text

    jobs = [job for job in records.list_jobs() if job.id == run]
    if jobs and jobs[0].state != "done":
        print(job_text(jobs[0]))
        return
    stored = queries.load_run(run)
    print(run_text(stored.manifest, stored.tables))


def cancel(job: str, /) -> None:
    """Stop a queued or running job.

    Args:
        job: A job id, or the start of one.
    """
    print(f"Cancelling {records.cancel(job).id}.")


def delete(run: str, /) -> None:
    """Remove a run for good, with its follow-ups: prompts, graphs and neuron views.

    Args:
        run: A run id, or the start of one.
    """
    print(f"Deleted {', '.join(deletion.delete(run))}.")


def sql(query: str, /, spreadsheet: bool = False) -> None:
    """Print the result of a read-only SQL query as CSV with a header.

    Args:
        query: A query in DuckDB's SQL.
        spreadsheet: Put an apostrophe before text that a spreadsheet would run as a formula.
    """
    for row in queries.query_text(query):
        # A bare carriage return would start a new row, and the writer would not quote it.
        quoting: Any = (
            csv.QUOTE_ALL if any("\r" in (cell or "") for cell in row) else csv.QUOTE_MINIMAL
        )
        writer = csv.writer(sys.stdout, lineterminator="\n", quoting=quoting)
        writer.writerow(map(inert, row) if spreadsheet else row)
    if paths.writable() and (waiting := folders.waiting()):
        logging.warning("%d run(s) are left out while another program reads.", len(waiting))


def annotate(run: str, /, name: str | None = None, note: str | None = None) -> None:
    """Give a run a name or a note.

    Args:
        run: A run id, or the start of one.
        name: Shown in lists of runs.
        note: Any remark of yours.
    """
    editing.annotate(run, name, note)


def export(run: str, file: Path | None = None, /) -> None:
    """Write a run, with its follow-ups, as an archive for `import` or as an HTML report.

    Args:
        run: A run id, or the start of one.
        file: A new file: a report if it ends in .html, else an archive. RUN.zip if not given.
    """
    run = queries.find_run(run)
    file = file or Path(f"{run}.zip")
    if file.suffix.lower() in (".html", ".htm"):
        from dashboard.reports import html_report

        with paths.new_file(file) as report:
            report.write(html_report(run).encode())
    else:
        archive.export_run(run, file)
        packed = {x.name: folders.read_manifest(x) for x in archive.run_folders(run)}
        parents = {x for manifest in packed.values() for x in manifest["parents"].values()}
        for parent in sorted(parents - set(packed)):
            print(f"It was made from {parent}. To repeat it elsewhere, export that too.")
    print(f"Wrote {file}.")


def import_(file: Path, /) -> None:
    """Add the runs of an archive that `export` wrote.

    Args:
        file: The archive.
    """
    from engine.store.report import command_text, printable

    for run, arrival in archive.import_archive(file).items():
        print(printable(arrival.sentence))
        print(command_text(queries.load_run(run).manifest))


def grid(file: Path, /, scheduler: str | None = None, plan: bool = False) -> None:
    """Run every combination of the settings in a TOML file that the store does not have yet.

    Args:
        file: The grid.
        scheduler: The address of a Dask scheduler. Otherwise the cells run here, one by one.
        plan: Show the plan, and run nothing.
    """
    from engine.cli.terminal import cell_text, plan_text
    from engine.jobs.grid.plan import match_store, read_grid
    from engine.jobs.grid.run import run_grid

    cells = read_grid(file)
    match_store(cells)
    print(plan_text(cells), flush=True)
    if plan:
        return
    run_grid(file.absolute(), cells, scheduler, lambda cell: print(cell_text(cell), flush=True))
    if failed := sum(bool(cell.error) for cell in cells):
        raise LayerscopeError(f"{failed} of {len(cells)} cells failed; the others are stored.")
    print(f"All {len(cells)} cells are stored.")


def export_lens(run: str, folder: Path, /) -> None:
    """Write a stored lens as a checkpoint for the tuned-lens package.

    Args:
        run: The id of a lens run, or the start of one.
        folder: A new or empty folder.
    """
    from engine.analyses.lens.checkpoint import write_checkpoint

    write_checkpoint(queries.stored_run(run, "lens"), folder)
    print(f"Wrote {folder}.")


def export_clt(run: str, folder: Path, /) -> None:
    """Write a stored transcoder in circuit-tracer's layout.

    Args:
        run: The id of a clt run, or the start of one.
        folder: A new or empty folder.
    """
    from engine.analyses.transcoder.exchange import write_checkpoint

    write_checkpoint(queries.stored_run(run, "clt"), folder)
    print(f"Wrote {folder}.")


def export_graph(run: str, /) -> None:
    """Print an attribution graph as Neuronpedia's graph JSON.

    Args:
        run: The id of a graph run, or the start of one.
    """
    from engine.analyses.transcoder.neuronpedia import graph_json

    stored = queries.stored_run(run, "graph")
    print(graph_json(stored.id, stored.manifest["model"], stored.tables))


def dashboard(port: int | None = None) -> None:
    """Serve the dashboard, on this computer only.

    Args:
        port: The first free one from 8501 if not given.
    """
    spec = find_spec("dashboard")
    page = Path(str(spec and spec.origin)).with_name("Home.py")
    command = [sys.executable, "-P", "-m", "streamlit", "run", str(page)]
    os.execv(sys.executable, command + ([f"--server.port={port}"] if port else []))


COMMANDS: dict[str, Callable[..., None]] = {
    function.__name__.strip("_").replace("_", "-"): function
    for function in (
        *(grid, dashboard, runs, show, cancel, annotate, delete, sql),
        *(export, import_, export_lens, export_clt, export_graph),
    )
}
