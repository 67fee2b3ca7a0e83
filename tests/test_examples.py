"""The example runs are small, sound and complete."""

import re

import pandas as pd
import pytest
import torch
from huggingface_hub import try_to_load_from_cache

import engine
from dashboard.charts.files import thumbnail
from dashboard.reports import run_charts
from dashboard.views import PAGES
from data.make_examples import MODEL, examples
from engine.analyses.probes.report import CONTROLS, probe_headline
from engine.paths import BUNDLED
from engine.store import folders, queries

EXAMPLES = BUNDLED / "examples"
FILES = [path for path in EXAMPLES.rglob("*") if path.is_file()]


def test_they_are_what_the_script_makes_and_pass_their_checks():
    configs = dict(examples())
    assert {folder.name for folder in folders.runs_in(EXAMPLES)} == set(configs)
    for name, config in configs.items():
        run = folders.stored_at(EXAMPLES / name)
        stored = type(config)(**run.manifest["config"])
        assert all(
            getattr(stored, field) == getattr(config, field) for field in config.model_fields_set
        )
        assert run.manifest["example"] and run.tables["checks"]["passed"].all()


def test_they_are_small_and_name_no_folder():
    sizes = [path.stat().st_size for path in FILES]
    assert max(sizes) < 5e6 and sum(sizes) < 8e6
    assert folders.CACHE_KEYS not in {path.name for path in FILES}
    for path in FILES:
        if path.suffix == ".parquet":
            content = pd.read_parquet(path).to_csv().encode()
        else:
            content = path.read_bytes()
        assert not re.search(rb"/(tmp|home|root|Users|var)/", content), path


def test_a_new_store_opens_on_a_probe_that_stands_clear_of_both_controls():
    first = queries.list_runs().query("kind == 'probe'")["run_id"].iloc[0]
    tables = queries.load_run(first).tables
    headline = probe_headline(tables)
    shown = headline[headline["chosen"] & (headline["label"] == tables["probe_layers"]["label"][0])]
    probe = shown[shown["series"] == "probe"].set_index("k")["f1"]
    for control in CONTROLS:
        assert (probe > shown[shown["series"] == control].set_index("k")["high"] + 0.1).all()


def test_they_have_what_they_fitted_and_homes_pictures_are_of_them():
    assert len(engine.load("example-lens").tables["lens_curve"])
    states = torch.randn(2, 128, generator=torch.Generator().manual_seed(0))
    assert not torch.allclose(engine.load("example-lens").lens(states, 0), states)
    assert engine.load("example-frontier").release(subspace="pca", k=8)(states).shape == (2, 128)
    assert len(engine.load("example-clt").transcoder.decoders) == 6
    assert engine.load("example-probe-italian").probe(k="dense").label == "italian"
    for page in PAGES.values():
        name, title = page.pictured
        marks = thumbnail(run_charts(name)[title]).count("<path")
        assert page.picture.read_text().count("<path") == marks > 10


@pytest.mark.long
@pytest.mark.skipif(
    not try_to_load_from_cache(MODEL, "config.json"), reason=f"needs {MODEL} to be downloaded"
)
def test_every_follow_up_runs_on_a_new_store():
    prompt = "Thank you very"
    for config in (
        engine.NeuronsConfig(probe="example-probe-language", label="german", k=2),
        engine.TrajectoryConfig(lens="example-lens", prompt=prompt),
        engine.InvertConfig(frontier="example-frontier", prompt=prompt, subspace="pca", bits=8),
        engine.GraphConfig(clt="example-clt", prompt=prompt),
    ):
        tables = engine.load(engine.run(config, progress=False)).tables
        assert tables["checks"]["passed"].all()
        if config.kind == "trajectory":
            assert set(tables["trajectory_cells"]["lens"]) == {"logit", "tuned"}
        if config.kind == "invert":
            assert tables["inversions"]["recovered"].item() == prompt
