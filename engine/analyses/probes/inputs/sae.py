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

from engine.core.cache import content_key
from engine.core.errors import InputError
from engine.core.outcome import Check
from engine.model.model import Model
from engine.model.sites import Shape
from engine.numerics.kernels import linear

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
    architecture: str
    weights: dict[str, Tensor]
    k: int
    subtracts_bias: bool
    rescales: bool  # Top-k ranks pre-activations times the length of their decoder rows.
    centred: bool  # It was trained on a model whose writes have no mean over the coordinates.

    @property
    def n_latents(self) -> int:
        return len(self.weights["W_dec"])

    @property
    def key(self) -> str:
        settings = (self.architecture, self.k, self.subtracts_bias, self.rescales, self.centred)
        return content_key(settings, *(self.weights[name] for name in sorted(self.weights)))

    def encode(self, states: Float[Tensor, "*batch width"]) -> Float[Tensor, "*batch latent"]:
        w = self.weights
        seen = self._seen(states)
        if self.subtracts_bias:
            seen = seen - w["b_dec"]
        product = linear(seen, w["W_enc"].T)
        if self.architecture == "gated":
            return (product * w["r_mag"].exp() + w["b_mag"]).relu_() * (product + w["b_gate"] > 0)
        pre = product.add_(w["b_enc"]).relu_()
        if self.architecture == "topk":
            top = (pre * w["lengths"] if self.rescales else pre).topk(self.k)
            return torch.zeros_like(pre).scatter_(-1, top.indices, top.values)
        return pre * (pre > w["threshold"]) if self.architecture == "jumprelu" else pre

    def _seen(self, states: Tensor) -> Tensor:
        return states - states.mean(-1, keepdim=True) if self.centred else states

    def check(self, model: Model) -> Check:
        """Whether the SAE rebuilds the states of this model, which may not be its own."""
        [ids] = model.encode([SAMPLE])
        tokens = model.with_bos(torch.tensor([ids[: model.bridge.cfg.n_ctx - 1]]))
        states = model.read(tokens, self.site, [self.layer])[0][0, 1:]
        rebuilt = self.encode(states) @ self.weights["W_dec"] + self.weights["b_dec"]
        seen = self._seen(states)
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
    if rescales := architecture == "topk" and bool(config.get("rescale_acts_by_decoder_norm")):
        own["lengths"] = own["W_dec"].norm(dim=1)
        own["W_dec"] = own["W_dec"] / own["lengths"][:, None].clamp(min=1e-30)
    # TransformerLens centres no model with RMS norms, whose output that would change.
    centred = _trained_centred(config) and site != "mlp_post" and shape.has_layer_norm
    subtracts = bool(config.get("apply_b_dec_to_input", True))
    return Sae(site, layer, architecture, own, k, subtracts, rescales, centred)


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
