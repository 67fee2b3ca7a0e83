"""A stored run as plain text, for a terminal, a notebook or an HTML report."""

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from engine.analyses import ANALYSES
from engine.model.source import LOADED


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
        "" if manifest["model"].endswith(LOADED) else analysis.next_step.format(manifest["run_id"]),
        command_text(manifest),
    ]
    return printable("\n\n".join(filter(None, parts)))


def command_text(manifest: dict[str, Any]) -> str:
    """How to repeat a run. No command can open a model that was loaded in Python."""
    if not manifest["model"].endswith(LOADED):
        return printable(f"Repeat with: {manifest['command']}")
    config = ANALYSES[manifest["kind"]].config(**manifest["config"])
    usual = config.defaults(config.preset)
    changed = [
        f"{name}={value!r}"
        for name, value in config
        if name not in ("preset", "model", *manifest["automatic"]) and value != usual.get(name)
    ]
    settings = ", ".join([f"preset={config.preset!r}", *changed])
    return printable(f"Made from Python on a loaded model, with {settings}.")


def printable(text: str) -> str:
    """Control characters in users' text are shown, not sent to the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)
