"""Remake the example runs that a new store starts with: `make examples`."""

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from engine.config import RunConfig
from engine.jobs.records import Job
from engine.jobs.runner import execute
from engine.lens.config import LensConfig, TrajectoryConfig
from engine.privacy.config import FrontierConfig, InvertConfig
from engine.probes.config import ProbeConfig
from engine.process import tune_process
from engine.store import folders

TARGET = Path(__file__).parent / "examples"
PROMPT = "The Eiffel Tower is in the city of Paris, the capital of"


def examples() -> Iterator[tuple[str, RunConfig]]:
    """The last of each kind is the first that the dashboard shows."""
    yield "example-probe-sentiment", ProbeConfig(data="sentiment")
    yield "example-probe-language", ProbeConfig(data="language")
    yield "example-lens-toy", LensConfig(model="toy")
    yield "example-lens", LensConfig()
    yield "example-trajectory", TrajectoryConfig(lens="example-lens", prompt=PROMPT)
    yield "example-frontier-raw", FrontierConfig(protocol="raw", bits=(8, 32), noise=())
    yield "example-frontier", FrontierConfig()
    release: dict[str, Any] = {"subspace": "behavior", "k": 128, "bits": 8}
    yield "example-inversion", InvertConfig(frontier="example-frontier", prompt=PROMPT, **release)


def main() -> None:
    tune_process()
    shutil.rmtree(TARGET, ignore_errors=True)
    with TemporaryDirectory() as home:
        os.environ["LAYERSCOPE_HOME"] = home
        for name, config in examples():
            job = Job.new(config).model_copy(update={"id": name})
            execute(job)
            folder = Path(home, "runs", name)
            # Weights are too large to ship.
            shutil.copytree(folder, TARGET / name, ignore=shutil.ignore_patterns("*.safetensors"))
            manifest = folders.read_manifest(folder) | {"example": True}
            (TARGET / name / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")
            print(f"{name}: {manifest['seconds']:.0f} s")


if __name__ == "__main__":
    main()
