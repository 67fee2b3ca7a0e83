"""A fitted object on disk: its tensors in `<kind>.safetensors`, and the rest in `<kind>.json`."""

import json
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from engine import paths
from engine.core.errors import InputError

FORMAT = 1


def save_fitted(
    folder: str | Path, kind: str, tensors: dict[str, Tensor], settings: dict[str, Any]
) -> None:
    """Write both files into a folder, which is made if need be. Nothing is written over."""
    folder = Path(folder).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    on_cpu = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    with (
        paths.new_file(folder / f"{kind}.json") as described,
        paths.new_file(folder / f"{kind}.safetensors") as weights,
    ):
        weights.write(safetensors.torch.save(on_cpu))
        described.write(json.dumps({"format": FORMAT} | settings, indent=2).encode())


def load_fitted(folder: str | Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors, on the CPU, and the settings that `save_fitted` wrote."""
    folder = Path(folder).expanduser()
    try:
        settings = json.loads((folder / f"{kind}.json").read_bytes())
        version = settings.pop("format")
        tensors = safetensors.torch.load_file(folder / f"{kind}.safetensors")
    except (OSError, ValueError, KeyError, SafetensorError) as error:
        raise InputError(f"{folder} holds no saved {kind} ({error}).") from error
    if version > FORMAT:
        raise InputError(f"The {kind} in {folder} is from a later version of Layerscope.")
    return tensors, settings
