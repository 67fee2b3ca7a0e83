"""A sparse autoencoder in SAELens's folder format: cfg.json and sae_weights.safetensors."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from engine.activations.batch import Batch
from engine.activations.encoder import Encoder
from engine.core.errors import InputError
from engine.core.outcome import Check
from engine.model.model import Model
from engine.model.sites import Shape

SITES = {
    "hook_resid_pre": ("resid_post", -1),  # The site, and what to add to the block's number.
    "hook_resid_post": ("resid_post", 0),
    "hook_resid_mid": ("resid_mid", 0),
    "hook_attn_out": ("attn_out", 0),
    "hook_mlp_out": ("mlp_out", 0),
    "mlp.hook_post": ("mlp_post", 0),
}
VECTORS = {
    "standard": ("b_enc",),
    "topk": ("b_enc",),
    "jumprelu": ("b_enc", "threshold"),
    "gated": ("b_gate", "b_mag", "r_mag"),
}
SCALINGS = ("scaling_factor", "finetuning_scaling_factor")  # Of each latent, before decoding.
FIRST_UNCENTRED = (3, 19, 2)  # Before this version, SAELens trained on a model with centred writes.
SAMPLE = (
    "The committee met on Tuesday to discuss the new library, which opened in 1998 and now holds "
    "more than forty thousand books. Nobody expected the vote to be so close."
)


@dataclass(frozen=True)
class Sae:
    site: str
    layer: int
    encoder: Encoder
    decoder: Float[Tensor, "latent width"]
    decoder_bias: Float[Tensor, " width"]
    centred: bool  # It was trained on a model whose writes have no mean over the coordinates.

    def check(self, model: Model) -> Check:
        """The folder names its model but not its weights; a wrong model shows as a large error."""
        [ids] = model.encode([SAMPLE])
        batch = Batch.of(model, torch.tensor([ids[: model.context - 1]]))
        [states] = batch.read(model, [(self.site, self.layer)])
        rebuilt = self.encoder(states) @ self.decoder + self.decoder_bias
        seen = states - states.mean(-1, keepdim=True) if self.centred else states
        error = float((rebuilt - seen).square().sum() / (seen - seen.mean(0)).square().sum())
        meaning = "the SAE's normalised MSE on a sample of English; should be below 1"
        return Check("sae_fits_the_model", error < 1, error, meaning)


def read_sae(folder: Path, shape: Shape, device: torch.device) -> Sae:
    try:
        config = dict(json.loads((folder / "cfg.json").read_bytes()))
        config |= config.get("metadata") or {}
        weights = load_file(folder / "sae_weights.safetensors")
    except (OSError, ValueError, TypeError, SafetensorError) as error:
        raise _refusal(f"{folder} is not an SAELens folder ({error}).") from error
    site, layer = _place(str(config.get("hook_name") or config.get("hook_point")), shape)
    activation = config.get("activation_fn_str") or config.get("activation_fn") or "relu"
    options = config.get("activation_fn_kwargs") or {}
    architecture = "topk" if activation == "topk" else config.get("architecture", "standard")
    if architecture not in VECTORS or activation not in ("relu", "topk") or options.get("signed"):
        raise _refusal(f"Its kind is not one of {', '.join(VECTORS)}, on a ReLU.")
    if (norm := config.get("normalize_activations")) not in (None, False, "none"):
        raise _refusal(f"It normalises its input ({norm}), which is not supported.")
    width = shape.widths[site][max(layer, 0)]
    size = len(weights.get("W_dec", ()))
    sizes = {"W_enc": (width, size), "W_dec": (size, width), "b_dec": (width,)}
    sizes |= dict.fromkeys(VECTORS[architecture], (size,))
    for name, wanted in sizes.items():
        if name not in weights or weights[name].shape != wanted:
            raise _refusal(f"On this model it needs {name} of shape {list(wanted)}.")
    if unexplained := sorted(weights.keys() - {*sizes, *SCALINGS}):
        raise _refusal(
            f"Its cfg.json says that it is a {architecture} autoencoder, which has no "
            f"{', '.join(unexplained)}. Correct `architecture`, or remove what is not used."
        )
    k = int(config.get("k") or options.get("k") or 0)
    if architecture == "topk" and not 1 <= k <= size:
        raise _refusal("It is a top-k autoencoder without a valid k.")
    own = {name: weights[name].to(device, torch.float32) for name in sizes}
    for name in weights.keys() & SCALINGS:
        if weights[name].numel() not in (1, size):
            raise _refusal(f"Its {name} must have one value for each of its {size} latents.")
        own["W_dec"] = own["W_dec"] * weights[name].to(device, torch.float32).view(-1, 1)
    if architecture == "topk" and config.get("rescale_acts_by_decoder_norm"):
        lengths = own["W_dec"].norm(dim=1)  # Latents are ranked by the size of what they write.
        own["W_dec"] = own["W_dec"] / lengths[:, None].clamp(min=1e-30)
        own["W_enc"], own["b_enc"] = own["W_enc"] * lengths, own["b_enc"] * lengths
    # TransformerLens centres no model with RMS norms, whose output that would change.
    centred = _trained_centred(config) and site != "mlp_post" and shape.has_layer_norm
    subtracts = bool(config.get("apply_b_dec_to_input", True))
    encoder = _encoder(own, centred, subtracts, k if architecture == "topk" else 0)
    return Sae(site, layer, encoder, own["W_dec"], own["b_dec"], centred)


def _encoder(weights: dict[str, Tensor], centred: bool, subtracts_bias: bool, k: int) -> Encoder:
    """Any kind of SAE as one affine map and a threshold, with its centring folded in."""
    weight = weights["W_enc"].T
    if "b_gate" in weights:
        # The gate, product + b_gate > 0, is a threshold on the magnitude, product * gain + b_mag.
        gain, bias = weights["r_mag"].exp(), weights["b_mag"]
        weight, threshold = weight * gain[:, None], bias - gain * weights["b_gate"]
    else:
        bias = weights["b_enc"]
        threshold = weights.get("threshold", torch.zeros_like(bias))
    if subtracts_bias:
        bias = bias - weight @ weights["b_dec"]
    if centred:
        weight = weight - weight.mean(1, keepdim=True)
    return Encoder(weight.contiguous(), bias, threshold.clamp(min=0), k)


def _trained_centred(config: dict[str, Any]) -> bool:
    """Whether SAELens asked for a model with centred writes when it trained this autoencoder."""
    loading = config.get("model_from_pretrained_kwargs") or {}
    if "center_writing_weights" in loading:
        return bool(loading["center_writing_weights"])
    if "hook_point" in config:  # The name that the hook had before version 3.
        return True
    # The training version is null in folders converted from other libraries, which centre nothing.
    version = config.get("sae_lens_training_version", config.get("sae_lens_version"))
    numbers = tuple(int(number) for number in re.findall(r"\d+", str(version))[:3])
    return bool(numbers) and numbers < FIRST_UNCENTRED


def _place(hook: str, shape: Shape) -> tuple[str, int]:
    found = re.fullmatch(r"blocks\.(\d+)\.(.+)", hook)
    if not found or found[2] not in SITES:
        raise _refusal(f"It reads {hook!r}; Layerscope reads a block's {', '.join(SITES)}.")
    site, shift = SITES[found[2]]
    block = int(found[1])
    if block >= shape.n_layers or not shape.widths[site][block]:
        raise _refusal(f"This model has no {hook}.")
    return site, block + shift


def _refusal(message: str) -> InputError:
    return InputError(message, "sae")
