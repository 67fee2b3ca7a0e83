"""A fitted probe, to score new text with: P(label) = sigmoid(x[features] @ weight + bias).

x is a text's states at one site and layer, encoded if the probe reads features, and then pooled.
"""

import logging
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from engine.activations.encoder import Encoder
from engine.activations.pooling import pooled_texts, text_list
from engine.activations.tokens import tokenize
from engine.core.config import RunConfig
from engine.core.errors import InputError
from engine.core.saving import load_fitted, save_fitted
from engine.model.live import given_model
from engine.model.model import Model
from engine.model.opening import reopen_model
from engine.model.process import plain_torch

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reading:
    """How a text becomes a probe's input, as in the run that fitted it."""

    model: str
    revision: str | None
    weights: str  # The model's identity.
    dtype: str
    site: str
    pool: str
    bos: bool
    max_tokens: int
    unit: str  # What one training example was: a text, a word or a token.


@dataclass(frozen=True, eq=False)
class Probe:
    """A logistic classifier for one label. `score` takes texts; a call takes pooled states."""

    label: str
    layer: int
    width: int  # Of its input.
    features: Int[Tensor, " k"] = field(repr=False)
    weight: Float[Tensor, " k"] = field(repr=False)  # In float64, with any scaling folded in.
    bias: float = field(repr=False)
    reading: Reading | None = None  # None if it was fitted on a matrix.
    encoder: Encoder | None = field(default=None, repr=False)
    signature: Tensor | None = field(default=None, repr=False)  # Of its model, at its layer.
    # The caller's own model and tokenizer, if it was fitted on those. They are never saved.
    loaded: tuple[Any, Any] | None = field(default=None, repr=False)

    def __call__(self, inputs: Float[Tensor, "*batch width"]) -> Float[Tensor, "*batch"]:
        """The probability of the label, in float64 on the probe's device."""
        inputs = torch.as_tensor(inputs).to(self.weight.device)
        if inputs.shape[-1:] != (self.width,):
            shape = list(inputs.shape)
            raise InputError(f"This probe takes vectors of width {self.width}, not shape {shape}.")
        return (inputs[..., self.features].double() @ self.weight + self.bias).sigmoid()

    @plain_torch()
    @torch.no_grad()
    def score(self, texts: Any, model: Any = None, tokenizer: Any = None) -> np.ndarray:
        """The probability of the label for each text, read exactly as the training texts were.

        `model` is needed only if the probe's own cannot be opened. It is a name, a folder, or a
        loaded model with its `tokenizer`. A probe that was fitted on a matrix scores rows of one.
        """
        if self.reading is None:
            if np.ndim(texts) != 2:
                raise InputError("This probe was fitted on a matrix, so it scores rows of one.")
            return (
                self(texts if isinstance(texts, Tensor) else torch.tensor(np.asarray(texts)))
                .cpu()
                .numpy()
            )
        reading = self.reading
        if reading.unit != "text":
            raise InputError(
                f"This probe classifies one {reading.unit} in its context, not a whole text. Call "
                f"it on the states of a {reading.unit}."
            )
        texts = text_list(texts)
        opened = self._model(reading, model, tokenizer)
        limit = min(reading.max_tokens, opened.context - reading.bos)
        tokens = tokenize(opened, texts, limit, reading.bos)
        if cut := int(tokens.is_cut.sum()):
            logger.warning("Cut %d text(s) to their first %d tokens, as in training.", cut, limit)
        encoder = self.encoder and self.encoder.to(opened.device)
        [pooled] = pooled_texts(
            opened,
            tokens,
            reading.site,
            [self.layer],
            reading.pool,
            lambda states, _: encoder(states) if encoder else states,
        )
        return self(pooled).cpu().numpy()

    def _model(self, reading: Reading, model: Any, tokenizer: Any) -> Model:
        """The probe's own model, or a given one that has the same states at the probe's layer."""
        placement = RunConfig.model_validate({"dtype": reading.dtype})
        if model is None and self.loaded:
            model, tokenizer = self.loaded
        if model is None:
            return reopen_model(reading.model, reading.revision, reading.weights, placement)
        opened = given_model(model, tokenizer, placement)
        if opened.weights == reading.weights:
            return opened
        if self.signature is not None and self.layer < opened.n_layers:
            own = opened.state_signature()[1 + self.layer]
            if opened.agrees(own, self.signature.cpu()):
                return opened
        raise InputError(
            f"This probe was fitted on other weights than {opened.name} has now. To try it on them "
            "anyway, call it on their states from `engine.activations`.",
            "model",
        )

    def to(self, device: torch.device | str) -> "Probe":
        return replace(
            self,
            features=self.features.to(device),
            weight=self.weight.to(device),
            encoder=self.encoder and self.encoder.to(device),
        )

    def save(self, folder: str | Path) -> None:
        """Write probe.safetensors and probe.json."""
        tensors = {"features": self.features, "weight": self.weight}
        if self.encoder:
            tensors |= self.encoder.tensors()
        if self.signature is not None:
            tensors["signature"] = self.signature
        settings = {name: getattr(self, name) for name in ("label", "layer", "width", "bias")}
        settings["reading"] = self.reading and asdict(self.reading)
        save_fitted(folder, "probe", tensors, settings)

    @staticmethod
    def load(folder: str | Path) -> "Probe":
        tensors, settings = load_fitted(folder, "probe")
        reading = settings.pop("reading")
        return Probe(
            **settings,
            features=tensors["features"],
            weight=tensors["weight"],
            reading=reading and Reading(**reading),
            encoder=Encoder.from_tensors(tensors),
            signature=tensors.get("signature"),
        )
