"""Remake the example runs that a new store starts with: `make examples`."""

import json
import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import engine
from engine.probes.config import ProbeConfig
from engine.store import folders

TARGET = Path(__file__).parent / "examples"
EXAMPLES = {  # The last is the first that the dashboard shows.
    "example-probe-sentiment": ProbeConfig(data="sentiment"),
    "example-probe-language": ProbeConfig(data="language"),
}


def main() -> None:
    shutil.rmtree(TARGET, ignore_errors=True)
    with TemporaryDirectory() as home:
        os.environ["LAYERSCOPE_HOME"] = home
        for name, config in EXAMPLES.items():
            folder = Path(home, "runs", engine.run(config))
            manifest = folders.read_manifest(folder) | {"run_id": name, "example": True}
            shutil.copytree(folder, TARGET / name, ignore=shutil.ignore_patterns("*.safetensors"))
            (TARGET / name / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")


if __name__ == "__main__":
    main()
