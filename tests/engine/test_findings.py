"""A finding says what the tables say, and a report opens with it."""

import pandas as pd
import pytest

from engine.analyses import ANALYSES
from engine.analyses.lens.report import lens_finding, trajectory_finding, trajectory_report
from engine.analyses.privacy.report import frontier_finding
from engine.analyses.probes.report import probe_finding
from engine.analyses.transcoder.report import clt_finding
from engine.paths import BUNDLED
from engine.store import folders
from engine.store.report import run_text


def example(name):
    return folders.stored_at(BUNDLED / "examples" / f"example-{name}").tables


def test_each_kind_has_a_headline_and_opens_its_report_with_two_sentences():
    runs = [folders.stored_at(folder) for folder in folders.runs_in(BUNDLED / "examples")]
    assert {run.manifest["kind"] for run in runs} == set(ANALYSES)
    for run in runs:
        analysis = ANALYSES[run.manifest["kind"]]
        finding = analysis.finding(run.tables)
        assert run_text(run.manifest, run.tables).split("\n\n")[1] == finding
        assert finding.count(". ") <= 1 and "nan" not in finding
        assert len(analysis.headline(run.tables))


def probe_tables(controls):
    """Cats at layers 0 and 1 and k = 1 and 4, and dogs. Each control's fits span 0 to its top."""
    probes = [("cats", 0, 1, 0.5), ("cats", 0, 4, 0.6), ("cats", 1, 1, 0.7), ("cats", 1, 4, 0.9)]
    probes.append(("dogs", 0, 4, 0.3))
    rows = [(*probe, "probe") for probe in probes]
    for arm, top in controls.items():
        rows += [(*probe[:3], top * n / 20, arm) for probe in probes for n in range(21)]
    fits = pd.DataFrame(rows, columns=["label", "layer", "k", "f1", "arm"])
    layers = [("cats", 0, False), ("cats", 1, True), ("dogs", 0, True)]
    return {
        "probe_fits": fits.assign(site="mlp_post", roc_auc=float("nan")),
        "probe_layers": pd.DataFrame(layers, columns=["label", "layer", "chosen"]),
    }


def test_a_probes_finding_follows_the_selection_and_its_controls():
    tables = probe_tables({"random_coordinates": 0.8, "shuffled_labels": 0.4})
    assert probe_finding(tables, "cats") == (
        "A probe on 4 neurons of layer 1 finds “cats” in held-out rows with F1 0.90. That is above "
        "what the controls reach: random neurons 0.76 and shuffled labels 0.38 (95th percentile)."
    )
    weak = probe_finding(tables, "cats", layer=0, k=1)
    assert "1 neuron of layer 0" in weak and "F1 0.50. That does not stand clear" in weak
    assert "F1 0.30 to 0.90" in probe_finding(tables) and "for 1 of the 2" in probe_finding(tables)
    assert "not defined" in probe_finding(tables, "cats", metric="roc_auc")
    assert probe_finding(probe_tables({}), "cats").endswith("No control was run.")


def test_a_lens_agrees_from_the_layer_after_its_last_lapse():
    agreement = {"tuned": [0.6, 0.4, 0.5, 0.7, 1], "logit": [0, 0, 0.9, 0.2, 1]}
    layers = pd.DataFrame(agreement, pd.Index(range(-1, 4), name="layer"))
    layers = layers.melt(var_name="lens", value_name="agreement", ignore_index=False).reset_index()
    tables = {
        "lens_layers": layers.assign(kl=0, entropy=0, loss=0),
        "lens_means": pd.DataFrame({"lens": ["logit", "tuned"], "kl": [7, 1]}),
    }
    finding = lens_finding(tables)
    assert "time from layer 1 on, and the logit lens only at the last layer" in finding
    assert "1.00 and 7.00 nats" in finding


def test_a_trajectory_names_split_characters():
    place = {"lens": "logit", "position": [0, 1]}
    tables = {
        "trajectory_tokens": pd.DataFrame(place | {"token": [r"\xe7", r"\x8c"], "settles": 0}),
        "trajectory_cells": pd.DataFrame(
            place | {"layer": 0, "top_token": ["a", r"\xab"], "probability": 0.25}
        ),
    }
    assert "predicts “猫(3/3)” (25%)" in trajectory_finding(tables)
    assert "猫(3/3)" in trajectory_report(tables)


def test_a_frontiers_finding_keeps_to_the_budget():
    tables = example("frontier")
    points = tables["frontier_points"]
    for budget in (0.5, 3):
        lowest = points[points["kl"] <= budget]["recovery"].min()
        assert f"names the token {lowest:.0%} of the time" in frontier_finding(tables, budget)
    assert frontier_finding(tables, -1).startswith("No release keeps KL within")


@pytest.mark.parametrize("threshold", [0.02, 0.3])
def test_a_transcoders_finding_follows_the_threshold(threshold):
    tables = example("clt")
    scores = tables["clt_features"].query("fire_count >= 10")["score"]
    assert f"{(scores > threshold).mean():.0%} are backbone" in clt_finding(tables, threshold)


def test_a_report_on_a_loaded_model_gives_settings_and_no_shell_command():
    run = folders.stored_at(BUNDLED / "examples" / "example-probe-language")
    assert "layerscope probe" in run_text(run.manifest, run.tables)
    text = run_text(run.manifest | {"model": "mine (loaded)"}, run.tables)
    assert "layerscope" not in text
    assert "Made from Python on a loaded model, with preset='quick'" in text
    assert "data='language'" in text
