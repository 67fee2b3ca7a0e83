"""circuit-tracer's layout: config.yaml, and W_enc_i and W_dec_i safetensors files for each layer.

We add signature.json, since the layout itself does not say which weights it was made for.
"""

import json
from pathlib import Path

import torch
import yaml
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from engine.analyses.transcoder.clt import READ_SITES, Transcoder, stored_tensors
from engine.core.errors import InputError
from engine.core.limits import require_memory
from engine.core.outcome import StoredRun
from engine.model.model import Model
from engine.model.sites import Shape
from engine.paths import new_folder

INPUT_HOOKS = {
    "mlp.hook_in": "mlp_in",
    "ln2.hook_normalized": "mlp_normalized",
    "hook_resid_mid": "resid_mid",
}
OUTPUT_HOOK = "hook_mlp_out"
KIND = "cross_layer_transcoder"


def write_checkpoint(run: StoredRun, folder: Path) -> None:
    saved = stored_tensors(run)
    clt = Transcoder.from_tensors(saved)
    new_folder(folder)
    for layer in range(clt.n_layers):
        for names in (("W_enc", "b_enc", "b_dec", "threshold"), ("W_dec",)):
            tensors = {f"{name}_{layer}": saved[f"{name}_{layer}"] for name in names}
            save_file(tensors, folder / f"{names[0]}_{layer}.safetensors")
    config = {
        "model_name": run.manifest["model"],
        "model_kind": KIND,
        "feature_input_hook": {site: hook for hook, site in INPUT_HOOKS.items()}[clt.reads],
        "feature_output_hook": OUTPUT_HOOK,
        "scan": run.id,
    }
    (folder / "signature.json").write_text(json.dumps(saved["signature"].tolist()))
    (folder / "config.yaml").write_text(yaml.safe_dump(config), encoding="utf-8")


def read_checkpoint(folder: Path, model: Model, shape: Shape) -> tuple[Transcoder, list[str]]:
    """The transcoder, and notes on what the folder cannot prove."""
    tensors: dict[str, Tensor] = {}
    try:
        config = dict(yaml.safe_load((folder / "config.yaml").read_bytes()))
        for path in folder.glob("W_*.safetensors"):
            tensors |= load_file(path)
        side = folder / "signature.json"
        signature = torch.tensor(json.loads(side.read_bytes())) if side.exists() else None
    except (OSError, ValueError, TypeError, yaml.YAMLError, SafetensorError) as error:
        cause = " ".join(str(error).split())
        raise _refusal(f"{folder} is not in circuit-tracer's layout ({cause}).") from error
    reads = _read_site(config, shape)
    notes = [
        "The transcoder was imported, so the held-out text may be text that it was trained on."
    ]
    if signature is not None:
        model.require_weights(signature, "transcoder", "checkpoint")
    else:
        made_for = config.get("model_name") or "an unnamed model"
        notes.append(f"The transcoder for {made_for} was matched to the model by its sizes only.")
    _check_sizes(tensors, shape)
    require_memory(4 * sum(x.numel() for x in tensors.values()), "Choose a smaller transcoder.")
    clt = Transcoder.from_tensors(tensors | {"reads": torch.tensor(READ_SITES.index(reads))})
    if not all(x.sum().isfinite() for x in (*clt.encoders, *clt.decoders, clt.decoder_bias)):
        raise _refusal("Its weights hold NaN or infinity.")
    return clt, notes


def _read_site(config: dict, shape: Shape) -> str:
    if config.get("model_kind") != KIND:
        raise _refusal(f"Its model_kind is {config.get('model_kind')!r}, not {KIND!r}.")
    if (hook := config.get("feature_output_hook")) != OUTPUT_HOOK:
        raise _refusal(f"It writes to {hook!r}, not to {OUTPUT_HOOK!r}.")
    hook = str(config.get("feature_input_hook"))
    present = [name for name, site in INPUT_HOOKS.items() if all(shape.widths[site])]
    if hook not in present:
        raise _refusal(f"It reads {hook!r}; this model has {', '.join(present)}.")
    return INPUT_HOOKS[hook]


def _check_sizes(tensors: dict[str, Tensor], shape: Shape) -> None:
    """Refuse tensors that do not fit the model, and give a plain ReLU its zero thresholds."""
    depth, width = shape.n_layers, shape.d_model
    if any(name.startswith("W_skip") for name in tensors):
        raise _refusal("It has skip connections, which Layerscope does not model.")
    if (found := sum(name.startswith("W_enc_") for name in tensors)) != depth:
        raise _refusal(f"It has {found} layers, and the model has {depth}.")
    size = len(tensors.get("W_enc_0", ()))
    if "threshold_0" not in tensors:
        tensors |= {f"threshold_{layer}": torch.zeros(size) for layer in range(depth)}
    for layer in range(depth):
        sizes = {"W_enc": (size, width), "W_dec": (size, depth - layer, width), "b_dec": (width,)}
        for name, wanted in (sizes | {"b_enc": (size,), "threshold": (size,)}).items():
            tensor = tensors.get(f"{name}_{layer}")
            if tensor is None or tensor.shape != wanted:
                raise _refusal(f"This model needs {name}_{layer} of shape {list(wanted)}.")


def _refusal(message: str) -> InputError:
    return InputError(message, "checkpoint")
