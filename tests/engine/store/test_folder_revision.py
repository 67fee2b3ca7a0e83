"""Release 0.2.0 stored a revision beside a model folder, and ignored it."""

import json

import engine
from engine.store import folders, queries


def test_a_follow_up_runs_though_its_parent_stored_a_folders_revision(tiny, pairs):
    run = engine.probe(tiny(), pairs, layers=[1], ks=[2], n_splits=0)
    folder = queries.find_folder(run.id)
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["config"]["revision"] = "step1"
    manifest["command"] += " --revision step1"
    manifest |= {"schema_version": 2, "parent_id": None}
    (folder / "manifest.json").write_text(json.dumps(manifest))

    assert "--revision" not in folders.read_manifest(folder)["command"]
    follow_up = engine.run(engine.NeuronsConfig(probe=run.id, n_random=1, eval_tokens=32))
    assert not engine.load(follow_up).tables["neuron_ablations"].empty
