"""Charts as files, and what comparisons select. None of this needs a browser."""

from xml.etree import ElementTree

import pytest

from dashboard.charts import files
from dashboard.charts.lens import layer_chart
from dashboard.charts.overlays import overlay_chart, overlay_rows
from dashboard.charts.overview import overview_chart
from dashboard.charts.summary import summary_figure
from dashboard.views import PAGES
from engine.analyses.transcoder.report import own_threshold
from tests.engine.test_findings import example

SVG = "{http://www.w3.org/2000/svg}"


def drawn(chart):
    return ElementTree.fromstring(files.svg(chart))


def test_a_saved_chart_and_its_name_say_what_it_shows():
    selection = {"Run": "../<script>{x}</script> & 猫\x1b", "Layer": 3}
    chart = files.titled(layer_chart(example("lens")["lens_layers"]), "Each layer", selection)
    texts = list(drawn(chart).itertext())
    assert "Each layer" in texts
    assert r"Run: ../<script>{x}</script> & 猫\x1b · Layer: 3" in texts
    assert files.file_name("Each layer", selection) == "each-layer_run-script-x-script-猫_layer-3"
    assert len(files.file_name("Long", dict.fromkeys("abc", "猫" * 99)).encode()) <= 150


def test_comparisons_select_each_class_at_its_layer_or_the_largest_k():
    tables = example("probe-language")
    probes = tables["probe_fits"].query("arm == 'probe'")
    chosen = probes.merge(tables["probe_layers"].query("chosen"), on=["label", "layer"])
    for overlay, rows in (
        (PAGES["probe"].overlay, chosen),
        (PAGES["probe"].overview, probes.query("k == 16")),
    ):
        shown = overlay_rows(overlay, {"run": tables}).query("series == 'probe'")
        assert list(shown["f1"]) == pytest.approx(list(rows.groupby(overlay.x)["f1"].mean()))


@pytest.mark.parametrize("kind", PAGES)
def test_five_equal_runs_can_be_told_apart(kind):
    tables = example("probe-language" if kind == "probe" else kind)
    names = [f"Run {letter}" for letter in "ABCDE"]
    svg = drawn(overlay_chart(PAGES[kind].overlay, dict.fromkeys(names, tables)))
    assert set(names) <= set(svg.itertext())
    points = svg.findall(f".//{SVG}path[@aria-roledescription='point']")
    first = [point for point in points if "Run A" in point.get("aria-label")]
    assert len({point.get("fill") for point in points}) == 5
    places = len({point.get("transform") for point in first})
    assert len({point.get("transform") for point in points}) == 5 * places > 0


def test_a_transcoder_with_no_measured_feature_has_an_overview():
    tables = dict(example("clt"))
    tables["clt_features"] = tables["clt_features"].assign(**{"class": "unmeasured"})
    assert "Run A" in drawn(overview_chart({PAGES["clt"].overview: {"Run A": tables}})).itertext()


def test_the_summary_figure_has_one_threshold():
    tables = example("clt")
    own = own_threshold(tables)

    def panels(threshold):
        figure = summary_figure(tables, threshold, None)
        return {panel.title.text[3:]: files.data_of(panel) for panel in figure.concat}

    assert "Ablating groups" in panels(own)
    moved = panels(2 * own)
    assert "Ablating groups" not in moved  # The groups were those of the run's own threshold.
    backbone = tables["clt_features"].query(f"fire_count >= 10 and score > {2 * own}")
    classes = moved["Feature classes"]
    assert classes[classes["class"] == "backbone"]["features"].sum() == len(backbone)
