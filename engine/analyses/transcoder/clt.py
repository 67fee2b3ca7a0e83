"""A cross-layer transcoder (Ameisen et al. 2025, Circuit Tracing), on a model's raw activations.

    a_l = JumpReLU(W_enc,l x_l + b_enc,l)          x_l: the input of layer l's MLP
    y_m ~ b_dec,m + sum over l <= m of a_l W_dec,l->m     y_m: the output of layer m's MLP

A feature keeps its whole pre-activation where that is strictly above its fixed threshold, so a
token's code does not depend on the other tokens in its batch.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from jaxtyping import Float, Int
from torch import Tensor

from engine.activations.encoder import Encoder, Writes
from engine.analyses.transcoder.sparse import Code, Decoder, Vectors, written
from engine.core.errors import InputError
from engine.core.outcome import Context, StoredRun
from engine.core.saving import load_fitted, save_fitted
from engine.numerics.kernels import linear

States = Float[Tensor, "layer token width"]
READ_SITES = ("mlp_in", "mlp_normalized", "resid_mid")


@dataclass(frozen=True, eq=False)
class Transcoder:
    """Call it on the MLPs' inputs, at the site that it `reads`, for their reconstructed outputs."""

    encoders: list[Float[Tensor, "feature width"]] = field(repr=False)
    encoder_bias: Float[Tensor, "layer feature"] = field(repr=False)
    thresholds: Float[Tensor, "layer feature"] = field(repr=False)
    decoders: list[Decoder] = field(repr=False)
    decoder_bias: Float[Tensor, "layer width"] = field(repr=False)
    reads: str = "mlp_in"
    model: str | None = None  # The name of the model that it was made for.

    @property
    def n_layers(self) -> int:
        return len(self.encoders)

    @property
    def n_features(self) -> int:
        return len(self.encoders[0])

    def __call__(self, inputs: Float[Tensor, "layer *batch width"]) -> Tensor:
        if len(inputs) != self.n_layers:
            raise InputError(f"Give the inputs of all {self.n_layers} layers, on the first axis.")
        rows = inputs.reshape(self.n_layers, -1, inputs.shape[-1]).float()
        return self.decode(self.codes(rows)).view(inputs.shape).to(inputs.dtype)

    def encoder(self, layer: int) -> Encoder:
        """The map from one layer's MLP inputs to its features' activations."""
        if not 0 <= layer < self.n_layers:
            raise InputError(f"This transcoder has layers 0 to {self.n_layers - 1}.")
        return Encoder(self.encoders[layer], self.encoder_bias[layer], self.thresholds[layer])

    def decoder_rows(self, layer: int, features: Int[Tensor, " feature"]) -> Writes:
        """What a unit of each of some features adds to its own and each later MLP's output."""
        targets = self.decoders[layer][features].unbind(1)
        return {("mlp_out", layer + n): rows for n, rows in enumerate(targets)}

    def encode(self, inputs: Vectors, layer: int) -> Code:
        pre = linear(inputs, self.encoders[layer], self.encoder_bias[layer])
        return Code.above(pre, self.thresholds[layer])

    def codes(self, inputs: States) -> list[Code]:
        return [self.encode(rows, layer) for layer, rows in enumerate(inputs)]

    def writes(self, codes: list[Code]) -> States:
        """What the codes add to each layer's MLP output, without the bias."""
        return torch.stack([written(codes, self.decoders, n) for n in range(self.n_layers)])

    def decode(self, codes: list[Code]) -> States:
        return self.writes(codes).add_(self.decoder_bias[:, None])

    def to(self, device: torch.device | str) -> "Transcoder":
        return replace(
            self,
            encoders=[weight.to(device) for weight in self.encoders],
            encoder_bias=self.encoder_bias.to(device),
            thresholds=self.thresholds.to(device),
            decoders=[weight.to(device) for weight in self.decoders],
            decoder_bias=self.decoder_bias.to(device),
        )

    def save(self, folder: str | Path) -> None:
        """Write transcoder.safetensors and transcoder.json."""
        save_fitted(
            folder, "transcoder", self.tensors(), {"model": self.model, "reads": self.reads}
        )

    @staticmethod
    def load(folder: str | Path) -> "Transcoder":
        tensors, settings = load_fitted(folder, "transcoder")
        return Transcoder.from_tensors(tensors, settings["model"])

    def tensors(self) -> dict[str, Tensor]:
        """The weights under circuit-tracer's names, and the site that the features read."""
        parts = {
            "W_enc": self.encoders,
            "W_dec": self.decoders,
            "b_enc": [row.clone() for row in self.encoder_bias],
            "b_dec": [row.clone() for row in self.decoder_bias],
            "threshold": [row.clone() for row in self.thresholds],
        }
        named = {f"{name}_{n}": x for name, rows in parts.items() for n, x in enumerate(rows)}
        return named | {"reads": torch.tensor(READ_SITES.index(self.reads))}

    @staticmethod
    def from_tensors(tensors: dict[str, Tensor], model: str | None = None) -> "Transcoder":
        n_layers = sum(name.startswith("W_enc_") for name in tensors)

        def rows(name: str) -> list[Tensor]:
            return [tensors[f"{name}_{layer}"].float() for layer in range(n_layers)]

        return Transcoder(
            rows("W_enc"),
            torch.stack(rows("b_enc")),
            torch.stack(rows("threshold")),
            rows("W_dec"),
            torch.stack(rows("b_dec")),
            READ_SITES[int(tensors["reads"])],
            model,
        )


def stored_transcoder(run: StoredRun, _: Context | None) -> Transcoder:
    return Transcoder.from_tensors(stored_tensors(run), run.manifest["model"])


def stored_tensors(run: StoredRun) -> dict[str, Tensor]:
    saved = run.artifact("clt")
    if saved is None:
        raise run.lacks("its transcoder's weights")
    return saved


class SquaredError:
    """Each layer's squared error over the variance of its targets about their own mean."""

    def __init__(self) -> None:
        self._errors: list[Tensor] = []
        self._means: list[Tensor] = []
        self._spreads: list[Tensor] = []
        self._sizes: list[int] = []

    def add(self, targets: States, predictions: States) -> None:
        mean = targets.mean(1, keepdim=True)
        self._errors.append((targets - predictions).square_().sum((1, 2)).cpu().double())
        self._spreads.append((targets - mean).square_().sum((1, 2)).cpu().double())
        self._means.append(mean[:, 0].cpu().double())
        self._sizes.append(targets.shape[1])

    @property
    def mean(self) -> Float[Tensor, "layer width"]:
        pairs = zip(self._means, self._sizes, strict=True)
        return torch.stack([mean * size for mean, size in pairs]).sum(0) / sum(self._sizes)

    @property
    def normalised(self) -> Float[Tensor, " layer"]:
        centre, pairs = self.mean, zip(self._means, self._sizes, strict=True)
        between = [(mean - centre).square().sum(1) * size for mean, size in pairs]
        variance = torch.stack(self._spreads + between).sum(0)
        return torch.stack(self._errors).sum(0) / variance.clamp(min=1e-300)
