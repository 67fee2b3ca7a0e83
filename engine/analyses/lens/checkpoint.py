"""The tuned-lens package's checkpoint: a folder with config.json and params.pt.

Its translator i is residual, h + W h + b, and reads the input of block i: our layer i - 1. The last
block's output has none. We add signature.json, because its own hash sees only a few corner values
of the unembedding, and nothing of the blocks.
"""

import hashlib
import json
import pickle
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from engine.analyses.lens.lens import Lens
from engine.core.errors import InputError
from engine.core.outcome import StoredRun
from engine.model.model import Model
from engine.paths import new_folder


def unembed_hash(model: Model) -> str:
    with np.printoptions(threshold=1000, edgeitems=3, linewidth=75, sign="-", legacy=False):
        printed = np.array_str(model.head.weight.cpu().numpy(), precision=1, suppress_small=False)
    return hashlib.sha256(printed.encode()).hexdigest()


def read_checkpoint(folder: Path, model: Model, n_blocks: int) -> tuple[Lens, list[str]]:
    """The lens, and a note if the checkpoint cannot prove which weights it was made for."""
    width = model.head.weight.shape[1]
    try:
        config = json.loads((folder / "config.json").read_bytes())
        made_for = str(config["base_model_name_or_path"])
        size = (config["num_hidden_layers"], config["d_model"])
        # weights_only admits tensors and plain containers, and calls nothing else.
        params = torch.load(folder / "params.pt", map_location="cpu", weights_only=True)
        side = folder / "signature.json"
        signature = torch.tensor(json.loads(side.read_bytes())) if side.exists() else None
    except pickle.UnpicklingError as error:
        raise InputError(
            "params.pt holds more than tensors; it was not run.", "checkpoint"
        ) from error
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, EOFError) as error:
        message = f"{folder} is not a tuned-lens checkpoint ({type(error).__name__}: {error})."
        raise InputError(message, "checkpoint") from error

    notes = []
    if signature is not None:
        model.require_weights(signature, "lens", "checkpoint")
        matches = True
    elif config.get("unembed_hash"):
        matches = config["unembed_hash"] == unembed_hash(model)
        notes.append(f"The lens for {made_for} was matched by unembedding only, not by blocks.")
    else:
        matches = Path(made_for).name.lower() == Path(model.name).name.lower()
        revision = config.get("base_model_revision") or "main"
        matches &= revision in (model.revision or "main", model.weights)
        notes.append(f"The lens for {made_for} was matched by name and revision only.")
    if not matches or size != (n_blocks, width):
        message = f"This lens was made for other weights ({made_for}) than those of {model.name}."
        raise InputError(message, "checkpoint")

    lens = Lens.identity(n_blocks + 1, width)
    for layer in range(n_blocks):
        for name, target in (("weight", lens.weight[layer]), ("bias", lens.bias[layer])):
            value = params.get(f"{layer}.{name}") if isinstance(params, dict) else None
            if isinstance(value, Tensor) and value.shape == target.shape:
                target += value
            elif name == "weight" or config.get("bias", True):
                raise InputError(f"params.pt has no {layer}.{name} of its size.", "checkpoint")
    return lens.to(model.device), notes


def write_checkpoint(run: StoredRun, folder: Path) -> None:
    saved = run.artifact("lens")
    if saved is None or "signature" not in saved:
        raise InputError(f"{run.id} has no lens weights for a language model.")
    weight, bias = saved["weight"][:-1], saved["bias"][:-1]
    params = {}
    for layer in range(len(weight)):
        params[f"{layer}.weight"] = weight[layer] - torch.eye(weight.shape[1])
        params[f"{layer}.bias"] = bias[layer].clone()
    config = {
        "base_model_name_or_path": run.manifest["model"],
        "base_model_revision": run.manifest["config"]["revision"],
        "d_model": weight.shape[1],
        "num_hidden_layers": len(weight),
        "bias": True,
        "unembed_hash": bytes(saved["unembed_hash"].tolist()).hex(),
        "lens_type": "linear_tuned_lens",
    }
    new_folder(folder)
    torch.save(params, folder / "params.pt")
    (folder / "signature.json").write_text(json.dumps(saved["signature"].tolist()))
    (folder / "config.json").write_text(json.dumps(config, indent=2))
