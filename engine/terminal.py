"""Runs and jobs as plain text."""

import re
from typing import Any

import pandas as pd

from engine.analyses import ANALYSES
from engine.jobs.records import Job


def run_text(manifest: dict[str, Any], tables: dict[str, pd.DataFrame]) -> str:
    checks = tables.get("checks", pd.DataFrame()).to_dict("records")
    parts = [
        f"Run {manifest['run_id']}: {manifest['model']} on {manifest['data']}, "
        f"{manifest['seconds']:.1f} s on {manifest['device']}",
        ANALYSES[manifest["kind"]].function("report")(tables),
        "\n".join(tables["notes"]["note"]) if "notes" in tables else "",
        "\n".join(
            f"{'PASS' if check['passed'] else 'FAIL'}  {check['name']} = {check['value']:.3g}  "
            f"({check['meaning']})"
            for check in checks
        ),
        f"Repeat with: {manifest['command']}",
    ]
    return _inert("\n\n".join(filter(None, parts)))


def job_text(job: Job) -> str:
    detail = f"{job.stage}, {job.fraction:.0%}" if job.state == "running" else job.message
    return _inert(f"{job.id}  {job.state}  {detail}".rstrip())


def runs_text(runs: pd.DataFrame, jobs: list[Job]) -> str:
    table = runs[["run_id", "kind", "model", "data"]].assign(
        created_utc=runs["created"].dt.strftime("%Y-%m-%d %H:%M"),
        checks=runs["failed_checks"].map(lambda failed: "FAIL" if failed else "PASS"),
        example=runs["example"].map({True: "example", False: ""}),
    )
    unfinished = [job_text(job) for n, job in enumerate(jobs) if job.live or _just_failed(n, job)]
    listed = table.to_string(index=False) if len(table) else "No stored runs."
    return _inert("\n".join([*unfinished, listed]))


def _just_failed(rank: int, job: Job) -> bool:
    return rank < 3 and job.state == "failed"


def _inert(text: str) -> str:
    """Control characters in users' text are shown, not sent to the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)
