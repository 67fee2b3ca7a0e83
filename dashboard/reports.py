"""A run outside the dashboard: its charts for a notebook, and one HTML file that opens offline."""

import json
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dashboard.charts import files
from dashboard.views import PAGES
from engine.core.outcome import StoredRun
from engine.store import archive, folders, portable, queries
from engine.store.report import run_text

_CHARTS = {kind: charts for page in PAGES.values() for kind, charts in page.charts.items()}
HTML = """<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ font: 15px system-ui, sans-serif; margin: 2em auto; max-width: 1400px; padding: 0 1em }}
pre {{ background: #f3f4f6; padding: 1em; overflow-x: auto; white-space: pre-wrap }}
figure {{ display: inline-block; margin: 1em; vertical-align: top }}
figcaption {{ font-weight: 600; margin-bottom: .5em }}
svg {{ max-width: 100%; height: auto }}
</style>
{body}
</html>
"""


def run_charts(run_id: str) -> dict[str, Any]:
    """A run's Altair charts, by title. A notebook draws one that ends a cell."""
    run = queries.load_run(run_id)
    return dict(_CHARTS[run.manifest["kind"]](run.tables))


def html_report(run_id: str) -> str:
    """The run and its follow-ups: charts, results, self-checks, settings and command."""
    run_id = queries.find_folder(run_id).name
    sections = []
    with TemporaryDirectory() as scratch:
        for each in [run_id, *reversed(queries.follow_ups(run_id))]:
            portable.copy_without_paths(queries.find_folder(each), Path(scratch, each))
            sections.append(_section(folders.stored_at(Path(scratch, each))))
    return HTML.format(title=escape(run_id), body="\n".join(sections))


def _section(run: StoredRun) -> str:
    manifest = run.manifest
    name, note = archive.annotation_of(run)
    figures = (
        f"<figure><figcaption>{escape(title)}</figcaption>{files.svg(chart)}</figure>"
        for title, chart in _CHARTS[manifest["kind"]](run.tables)
    )
    return (
        f"<h1>{escape(name or run.id)}</h1><p>{escape(note)}</p>"
        f"<pre>{escape(manifest['command'])}</pre>{''.join(figures)}"
        f"<pre>{escape(run_text(manifest, run.tables))}</pre><details><summary>Settings, weights "
        f"and versions</summary><pre>{escape(json.dumps(manifest, indent=2))}</pre></details>"
    )
