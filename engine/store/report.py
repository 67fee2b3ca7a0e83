"""A stored run as plain text, for a terminal, a notebook or an HTML report."""

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from engine.analyses import ANALYSES


def run_text(manifest: dict[str, Any], tables: Mapping[str, pd.DataFrame]) -> str:
    """A run's finding, results, notes and self-checks, and the command that repeats it."""
    checks = tables["checks"].to_dict("records")
    analysis = ANALYSES[manifest["kind"]]
    parts = [
        f"Run {manifest['run_id']}: {manifest['model']} on {manifest['data']}, "
        f"{manifest['seconds']:.1f} s on {manifest['device']}",
        analysis.finding(tables),
        analysis.report(tables),
        "\n".join(tables["notes"]["note"]),
        "\n".join(
            f"{'PASS' if check['passed'] else 'FAIL'}  {check['name']} = {check['value']:.3g}  "
            f"({check['meaning']})"
            for check in checks
        ),
        analysis.next_step.format(manifest["run_id"]),
        command_text(manifest),
    ]
    return printable("\n\n".join(filter(None, parts)))


def command_text(manifest: dict[str, Any]) -> str:
    return printable(f"Repeat with: {manifest['command']}")


def printable(text: str) -> str:
    """Control characters in users' text are shown, not sent to the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)
