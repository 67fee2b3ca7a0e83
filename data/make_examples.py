"""Remake the example runs that a new store starts with: `make examples`.

Arguments limit it to the examples whose names contain one of them.
"""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from engine.analyses.lens.config import LensConfig, TrajectoryConfig
from engine.analyses.privacy.config import FrontierConfig, InvertConfig
from engine.analyses.probes.config import NeuronsConfig, ProbeConfig
from engine.analyses.transcoder.config import CltConfig, GraphConfig
from engine.core.config import RunConfig
from engine.core.process import tune_process
from engine.jobs.records import Job
from engine.jobs.runner import execute
from engine.store import folders

TARGET = Path(__file__).parent / "examples"
PROMPT = "The Eiffel Tower is in the city of Paris, the capital of"


def examples() -> Iterator[tuple[str, RunConfig]]:
    """The last of each kind is the first that the dashboard shows."""
    yield "example-probe-sentiment", ProbeConfig(data="sentiment")
    yield "example-probe-language", ProbeConfig(data="language")
    yield "example-neurons", NeuronsConfig(probe="example-probe-language", label="french", k=8)
    yield "example-lens-toy", LensConfig(model="toy")
    yield "example-lens", LensConfig()
    yield "example-trajectory", TrajectoryConfig(lens="example-lens", prompt=PROMPT)
    yield "example-frontier-raw", FrontierConfig(protocol="raw", bits=(8, 32), noise=())
    yield "example-frontier", FrontierConfig()
    release: dict[str, Any] = {"subspace": "behavior", "k": 128, "bits": 8}
    yield "example-inversion", InvertConfig(frontier="example-frontier", prompt=PROMPT, **release)
    yield "example-clt", CltConfig()
    yield "example-graph", GraphConfig(clt="example-clt", prompt="The capital of France is")


def main() -> None:
    tune_process()
    with TemporaryDirectory() as home:
        os.environ["LAYERSCOPE_HOME"] = home
        Path(home, "database-made").touch()  # So that it starts without the old examples.
        for name, config in examples():
            if not any(part in name for part in sys.argv[1:] or [""]):
                continue
            job = Job.new(config).model_copy(update={"id": name})
            execute(job)
            folder = Path(home, "runs", name)
            shutil.rmtree(TARGET / name, ignore_errors=True)
            # Weights are too large to ship.
            shutil.copytree(folder, TARGET / name, ignore=shutil.ignore_patterns("*.safetensors"))
            manifest = folders.read_manifest(folder) | {"example": True}
            (TARGET / name / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")
            print(f"{name}: {manifest['seconds']:.0f} s")


if __name__ == "__main__":
    main()
