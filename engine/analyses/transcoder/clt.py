"""A cross-layer transcoder (Ameisen et al. 2025, Circuit Tracing), on a model's raw activations.

    a_l = JumpReLU(W_enc,l x_l + b_enc,l)          x_l: the input of layer l's MLP
    y_m ~ b_dec,m + sum over l <= m of a_l W_dec,l->m     y_m: the output of layer m's MLP

A feature keeps its whole pre-activation where that is strictly above its fixed threshold, so a
token's code does not depend on the other tokens in its batch.
"""

from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor

from engine.analyses.transcoder.sparse import Code, Decoder, Vectors, written
from engine.numerics.kernels import linear

States = Float[Tensor, "layer token width"]
READ_SITES = ("mlp_in", "mlp_normalized", "resid_mid")


@dataclass(frozen=True)
class Transcoder:
    encoders: list[Float[Tensor, "feature width"]]
    encoder_bias: Float[Tensor, "layer feature"]
    thresholds: Float[Tensor, "layer feature"]
    decoders: list[Decoder]
    decoder_bias: Float[Tensor, "layer width"]
    reads: str = "mlp_in"

    @property
    def n_layers(self) -> int:
        return len(self.encoders)

    @property
    def n_features(self) -> int:
        return len(self.encoders[0])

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

    def to(self, device: torch.device) -> "Transcoder":
        moved = {name: tensor.to(device) for name, tensor in self.tensors().items()}
        return replace(Transcoder.from_tensors(moved), reads=self.reads)

    def tensors(self) -> dict[str, Tensor]:
        """Under circuit-tracer's names, and with the site that the features read."""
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
    def from_tensors(tensors: dict[str, Tensor]) -> "Transcoder":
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
        )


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
