"""Remake the example runs that a new store starts with, and Home's pictures: `make examples`."""

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dashboard.charts.files import thumbnail
from dashboard.reports import run_charts
from dashboard.views import PAGES
from engine.analyses.lens.config import LensConfig, TrajectoryConfig
from engine.analyses.privacy.config import FrontierConfig, InvertConfig
from engine.analyses.probes.config import NeuronsConfig, ProbeConfig
from engine.analyses.transcoder.config import CltConfig, GraphConfig
from engine.core.config import RunConfig
from engine.core.process import tune_process
from engine.jobs.records import Job
from engine.jobs.runner import execute
from engine.store import database, folders

TARGET = Path(__file__).parent / "examples"
MODEL = "EleutherAI/pythia-14m"  # Small enough that what is fitted to it can be shipped.
PROMPT = "They sailed from England to the United States of"


def examples() -> Iterator[tuple[str, RunConfig]]:
    """Each example's id and config. The dashboard opens with the last of each kind."""
    yield "example-probe-sentiment", ProbeConfig(model=MODEL, data="sentiment")
    yield "example-probe-language", ProbeConfig(model=MODEL, data="language")
    yield "example-neurons", NeuronsConfig(probe="example-probe-language", label="english")
    # The page opens on this one. English, the first class above, is in random neurons too.
    italian = ProbeConfig(model=MODEL, data="language", positive_label="italian")
    yield "example-probe-italian", italian
    yield "example-neurons-italian", NeuronsConfig(probe="example-probe-italian")
    yield "example-lens-toy", LensConfig(model="toy")
    yield "example-lens", LensConfig(model=MODEL)
    yield "example-trajectory", TrajectoryConfig(lens="example-lens", prompt=PROMPT)
    raw: dict[str, Any] = {"protocol": "raw", "bits": (8, 32), "noise": ()}
    yield "example-frontier-raw", FrontierConfig(model=MODEL, **raw)
    yield "example-frontier", FrontierConfig(model=MODEL, noise=(0.1, 0.3, 1))
    release: dict[str, Any] = {"subspace": "behavior", "k": 64, "bits": 8}
    yield "example-inversion", InvertConfig(frontier="example-frontier", prompt=PROMPT, **release)
    # So few features each matter more than the default threshold. This one is near their median.
    clt: dict[str, Any] = {"features": 256, "active": 96, "epochs": 4, "threshold": 0.15}
    yield "example-clt", CltConfig(model=MODEL, **clt)
    yield "example-graph", GraphConfig(clt="example-clt", prompt=PROMPT)


def ship(run: Path) -> None:
    """Copy a run's folder into the package, as an example."""
    target = TARGET / run.name
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(run, target, ignore=shutil.ignore_patterns(folders.CACHE_KEYS))
    manifest = folders.read_manifest(run) | {"example": True}
    (target / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")
    print(f"{run.name}: {manifest['seconds']:.0f} s")


def draw_pictures() -> None:
    for page in PAGES.values():
        example, title = page.pictured
        page.picture.write_text(thumbnail(run_charts(example)[title]) + "\n")


def main() -> None:
    tune_process()
    with TemporaryDirectory() as home:
        os.environ["LAYERSCOPE_HOME"] = home
        Path(home, database.MADE).touch()  # So that it starts without the old examples.
        for name, config in examples():
            execute(Job.new(config).model_copy(update={"id": name}))
            ship(Path(home, "runs", name))
        draw_pictures()


if __name__ == "__main__":
    main()
