"""A run outside the dashboard: its charts for a notebook, and one HTML file that opens offline."""

import json
from collections.abc import Callable, Iterator, Mapping
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from dashboard.charts import files, frontier, graph, lens, neurons, probes, transcoder
from engine.analyses.privacy.report import USEFUL_KL
from engine.core.fields import layer_name
from engine.core.outcome import StoredRun
from engine.store import archive, folders, portable, queries
from engine.store.report import run_text

Tables = Mapping[str, pd.DataFrame]
Charts = Iterator[tuple[str, Any]]
MOST_CURVES = 24
PAGE = """<!doctype html>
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
    return PAGE.format(title=escape(run_id), body="\n".join(sections))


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


def _probe(tables: Tables) -> Charts:
    fits, layers = tables["probe_fits"], tables["probe_layers"]
    best, k = layers[layers["chosen"]], int(tables["probe_features"]["k"].max())
    if len(best) > 1:
        yield f"Every label, k = {k}", probes.label_heat_map(fits, layers, "f1", k)
    for label, layer in best[["label", "layer"]][:MOST_CURVES].itertuples(index=False):
        own = fits[fits["label"] == label]
        yield f"{label}: F1 against k", probes.curve_chart(own[own["layer"] == layer])
        if len(best) == 1:
            yield f"{label}: every layer", probes.layer_heat_map(own, "f1", layer, k)
    for layer, channels in tables["probe_channels"].groupby("layer"):
        yield f"Channels at layer {layer_name(layer)}", probes.channel_chart(channels)


def _neurons(tables: Tables) -> Charts:
    if len(tables["neuron_ablations"]):
        yield "Ablation", neurons.ablation_chart(tables["neuron_ablations"])
    for feature, own in tables["neuron_histograms"].groupby("feature", sort=False):
        yield f"Neuron {feature}", neurons.class_histograms(own)


def _lens(tables: Tables) -> Charts:
    for metric, title in lens.METRICS.items():
        yield title, lens.layer_chart(tables["lens_layers"], metric)
    if len(tables["lens_curve"]):
        yield "Learning curve", lens.learning_curve(tables["lens_curve"])


def _trajectory(tables: Tables) -> Charts:
    tokens = tables["trajectory_tokens"]
    for name, cells in tables["trajectory_cells"].groupby("lens"):
        last = cells[cells["position"] > cells["position"].max() - lens.TOKENS_SHOWN]
        chart = lens.trajectory_heat_map(last, tokens[tokens["lens"] == name], "probability")
        yield f"Top tokens of the {name} lens", chart.properties(width=900)


def _frontier(tables: Tables) -> Charts:
    points, spectrum = tables["frontier_points"], tables["frontier_spectrum"]
    yield "The frontier", frontier.frontier_chart(points, "kl", "recovery", USEFUL_KL)
    quiet = "noise == 0 and bits == bits.max()"
    margins = (
        tables["frontier_margins"].query(quiet).merge(tables["frontier_prefixes"], on="prefix")
    )
    for layer, own in points.query(quiet).groupby("layer"):
        where, k = f"layer {layer_name(layer)}", own["k"].min()
        yield f"Utility against k, {where}", frontier.against_k(own, "kl")
        yield f"Margin against k, {where}", frontier.against_k(own, "margin_fraction")
        yield (
            f"Gradient energy, {where}",
            frontier.spectrum_chart(spectrum[spectrum["layer"] == layer]),
        )
        some = margins[(margins["layer"] == layer) & margins["k"].isin([k, own["k"].max()])]
        some = some[(some["k"] == k) | (some["subspace"] == "full")]
        yield f"Margins at k = {k}, {where}", frontier.margin_distributions(some)


def _inversion(tables: Tables) -> Charts:
    chart = frontier.recovered_tokens(tables["inversion_tokens"])
    yield "The recovered tokens", chart.properties(width=900)


def _clt(tables: Tables) -> Charts:
    threshold = json.loads(tables["runs"]["config"].item())["threshold"]
    yield from transcoder.main_charts(tables, threshold).items()
    yield "Replacing one MLP", transcoder.replacement_chart(tables["clt_replacements"])
    yield (
        "Hamming distances",
        transcoder.hamming_chart(transcoder.of_scope(tables["clt_pairs"], "layer")),
    )
    if len(tables["clt_curve"]):
        yield "Learning curve", transcoder.learning_curve(tables["clt_curve"])


def _graph(tables: Tables) -> Charts:
    sql = "SELECT layer, feature, class FROM clt_features WHERE run_id = ?"
    features = queries.query(sql, [tables["runs"]["parent_id"].item()])
    chart = graph.graph_chart(
        graph.classed_nodes(tables["graph_nodes"], features), tables["graph_edges"]
    )
    yield "Attribution graph", chart.properties(width=1000)


_CHARTS: dict[str, Callable[[Tables], Charts]] = {
    "probe": _probe,
    "neurons": _neurons,
    "lens": _lens,
    "trajectory": _trajectory,
    "frontier": _frontier,
    "invert": _inversion,
    "clt": _clt,
    "graph": _graph,
}
