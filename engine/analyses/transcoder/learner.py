"""A transcoder in training: gradient steps that touch only the features that fire.

Inputs are whitened and each layer's outputs scaled to a total variance of one, so the loss is the
mean of the layers' normalised errors. Each layer keeps the largest pre-activations of a batch
(BatchTopK, Bussmann et al. 2024). The cut-off on text that it never saw is its fixed threshold.

A decoder row moves by its gradient over the sum of n a^2 on its feature's tokens, where n counts
the features that write to that layer on the token. That bounds the curvature however features
co-occur (component averaging), so one rate serves every model and size. An
encoder row takes an RMSprop step and stays of unit length. Both need one number of state per row,
where Adam would triple the memory.
"""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from engine.analyses.transcoder.clt import States, Transcoder
from engine.analyses.transcoder.sparse import Code, Vectors, written
from engine.numerics.kernels import fast_half, linear
from engine.numerics.moments import Moments, Spectrum

DECODER_RATE = 2.0  # The most that the bound allows.
ENCODER_RATE = 0.17
BIAS_RATE = 0.3  # Times the encoder's, and the root of the width.
MEMORY = 0.9  # Of each running mean.
FIRST_BIAS = -1.5  # In deviations of a pre-activation. It makes the jump at the threshold small.
PRIOR_FIRINGS = 2  # Damps the steps of a feature that has seldom fired.
PATIENCE = 16  # Times the mean wait between a feature's firings. After that, its bias rises.
NUDGE = 0.05
LEAST_CUTOFF = 0.1  # All biases rise to keep this, so that activations are positive.


@dataclass(frozen=True)
class Scaling:
    input_mean: Float[Tensor, "layer width"]
    whitening: Float[Tensor, "layer width width"]
    gains: Float[Tensor, "layer width"]  # Of each principal direction, in the whitening.
    output_mean: Float[Tensor, "layer width"]
    output_scale: Float[Tensor, " layer"]

    @staticmethod
    def of(inputs: States, outputs: States) -> "Scaling":
        means, whitenings, all_gains = [], [], []
        for rows in inputs:
            moments = Moments.of(rows)
            spectrum = Spectrum.of(moments.covariance)
            variances = spectrum.values + 1e-30
            # Directions of less than the median variance are mostly noise, and are not blown up.
            gains = spectrum.gains(float(max(variances.median(), 1e-3 * variances.mean())))
            gains /= (gains.square() * variances).mean().sqrt()
            means.append(moments.mean)
            whitenings.append((spectrum.vectors * gains).T.float())
            all_gains.append(gains.float())
        return Scaling(
            input_mean=torch.stack(means),
            whitening=torch.stack(whitenings).to(inputs.device),
            gains=torch.stack(all_gains).to(inputs.device),
            output_mean=outputs.mean(1),
            output_scale=outputs.var(1).sum(1).sqrt().clamp(min=1e-20),
        )

    def inputs(self, raw: Vectors, layer: int) -> Vectors:
        return linear(raw - self.input_mean[layer], self.whitening[layer])

    def outputs(self, raw: Vectors, layer: int) -> Vectors:
        return (raw - self.output_mean[layer]).div_(self.output_scale[layer])


class Learner:
    def __init__(
        self, inputs: States, outputs: States, n_features: int, active: float, seed: int
    ) -> None:
        """Each feature starts as a detector of one of the sample's tokens, and writes nothing."""
        n_layers, n_tokens, width = inputs.shape
        self._scaling, self._per_layer = Scaling.of(inputs, outputs), active / n_layers
        generator = torch.Generator().manual_seed(seed)
        self.encoders = []
        for layer, raw in enumerate(inputs):
            picks = torch.randperm(max(n_tokens, n_features), generator=generator)[:n_features]
            rows = self._scaling.inputs(raw[picks % n_tokens], layer)
            rows = _unit(rows * self._scaling.gains[layer] ** -0.7)
            jitter = _unit(torch.randn(rows.shape, generator=generator)).to(rows)
            self.encoders.append(_unit(rows + 0.1 * jitter))  # Equal tokens must not stay equal.
        zeros = inputs.new_zeros
        self.decoders = [zeros(n_features, n_layers - n, width) for n in range(n_layers)]
        self.curvatures = [zeros(n_features, n_layers - n) for n in range(n_layers)]
        self.encoder_bias = zeros(n_layers, n_features) + FIRST_BIAS
        self.decoder_bias = zeros(n_layers, width)
        self.square_gradients = zeros(n_layers, n_features)
        self.idle_tokens = zeros(n_layers, n_features)
        self.cutoffs = zeros(n_layers)
        self.steps = torch.zeros((), dtype=torch.int64)
        self._half = [rows.to(fast_half(rows.device), copy=True) for rows in self.encoders]

    def state(self, layer: int) -> dict[str, Tensor]:
        """Views of all that a step changes in one layer."""
        names = ["encoders", "decoders", "curvatures", "encoder_bias", "decoder_bias", "cutoffs"]
        names += ["square_gradients", "idle_tokens"]
        return {name: getattr(self, name)[layer] for name in names} | {"steps": self.steps}

    def restore(self, layer: int, saved: dict[str, Tensor]) -> None:
        for name, tensor in self.state(layer).items():
            tensor.copy_(saved[name])
        self._half[layer].copy_(self.encoders[layer])

    def _unseen(self, inputs: States) -> list[Code]:
        whitened = (self._scaling.inputs(raw, layer) for layer, raw in enumerate(inputs))
        return [self._top(rows, layer, 0) for layer, rows in enumerate(whitened)]

    def predict(self, inputs: States) -> States:
        """The MLPs' outputs as the transcoder now reconstructs them. Nothing is learned."""
        scaling, codes = self._scaling, self._unseen(inputs)
        scaled = torch.stack([written(codes, self.decoders, n) for n in range(len(codes))])
        scaled += self.decoder_bias[:, None]
        return scaled.mul_(scaling.output_scale[:, None, None]).add_(scaling.output_mean[:, None])

    def step(self, inputs: States, outputs: States, rate: float) -> None:
        """One update on a batch. `rate` is at most 1, and falls to 0 over the training."""
        self.steps += 1
        newest = (1 - MEMORY) / (1 - MEMORY ** int(self.steps))  # Its weight in a running mean.
        whitened = [self._scaling.inputs(raw, layer) for layer, raw in enumerate(inputs)]
        codes = [self._top(rows, layer, newest) for layer, rows in enumerate(whitened)]
        errors = []
        for layer, raw in enumerate(outputs):
            error = self._scaling.outputs(raw, layer).sub_(written(codes, self.decoders, layer))
            mean = error.mean(0)  # The batch's best bias is known exactly.
            self.decoder_bias[layer].lerp_(mean, newest)
            errors.append(error.sub_(mean))
        counts = [code.tokens.bincount(minlength=code.n_tokens) for code in codes]
        writers, by_token = torch.stack(counts, dim=1).cumsum(1).float(), torch.stack(errors, dim=1)
        for layer, code in enumerate(codes):
            pull = code.dots(self.decoders[layer], by_token[:, layer:])
            self._move_decoder(layer, code, errors[layer:], writers[:, layer:], rate, newest)
            self._move_encoder(layer, code, whitened[layer], pull, rate, newest)
            self._wake(layer, code)

    def _pre(self, whitened: Vectors, layer: int) -> Float[Tensor, "token feature"]:
        weight = self._half[layer]
        return linear(whitened.to(weight.dtype), weight, self.encoder_bias[layer].to(weight.dtype))

    def _top(self, whitened: Vectors, layer: int, newest: float) -> Code:
        """The batch's largest pre-activations, sought first among those near the last cut-off."""
        pre, wanted = self._pre(whitened, layer), max(1, round(self._per_layer * len(whitened)))
        for slack in (0.15, 0.5, 2, torch.inf):
            code = Code.above(pre, float(self.cutoffs[layer]) - slack)
            if len(code.values) >= wanted:
                break
        best = code.values.topk(wanted, sorted=False)
        self.cutoffs[layer].lerp_(best.values.min(), newest)
        return code.only(best.indices.sort().values)

    def _move_decoder(
        self,
        layer: int,
        code: Code,
        errors: list[Vectors],
        writers: Float[Tensor, "token target"],
        rate: float,
        newest: float,
    ) -> None:
        decoder, groups, squares = self.decoders[layer], code.by_feature, code.values.square()
        now = groups.sums(writers, squares)
        running = self.curvatures[layer].mul_(1 - newest)
        running.index_add_(0, groups.features, now, alpha=newest)
        prior = PRIOR_FIRINGS * writers.mean(0) * squares.mean().clamp(min=1e-6)
        rates = DECODER_RATE * rate / (running[groups.features].maximum(now) + prior)
        for target, error in enumerate(errors):
            change = groups.sums(error, code.values, rates[:, target])
            decoder.flatten(0, 1).index_add_(0, groups.features * len(errors) + target, change)

    def _move_encoder(
        self, layer: int, code: Code, whitened: Vectors, pull: Tensor, rate: float, newest: float
    ) -> None:
        """Step the encoder. `pull` is minus half the squared error's gradient at each firing."""
        groups = code.by_feature
        descent = groups.sums(whitened, pull)
        sizes = torch.linalg.vector_norm(descent, dim=1).square_()
        running = self.square_gradients[layer].mul_(1 - newest)
        running.index_add_(0, groups.features, sizes, alpha=newest)
        rates = ENCODER_RATE * rate * (running[groups.features] + 1e-24).rsqrt()
        rows = self.encoders[layer].index_select(0, groups.features)
        rows = _unit(rows.addcmul_(descent, rates[:, None]))
        self.encoders[layer].index_copy_(0, groups.features, rows)
        self._half[layer].index_copy_(0, groups.features, rows.to(self._half[layer].dtype))
        rates *= BIAS_RATE * whitened.shape[1] ** 0.5
        lift = groups.sums(torch.ones_like(whitened[:, :1]), pull, rates)[:, 0]
        self.encoder_bias[layer].index_add_(0, groups.features, lift)

    def _wake(self, layer: int, code: Code) -> None:
        idle = self.idle_tokens[layer].add_(code.n_tokens).index_fill_(0, code.features, 0)
        patience = max(PATIENCE * len(idle) / self._per_layer, 4 * code.n_tokens)
        lift = (LEAST_CUTOFF - self.cutoffs[layer]).clamp(min=0)
        self.cutoffs[layer] += lift
        self.encoder_bias[layer] += NUDGE * (idle > patience) + lift

    def finish(self, unseen: States) -> Transcoder:
        """The transcoder on raw activations. It takes over the decoders, so training ends here."""
        cutoffs = torch.stack([code.values.min() for code in self._unseen(unseen)]).clamp(min=0)
        scaling, encoders, biases = self._scaling, [], []
        for layer, rows in enumerate(self.encoders):
            encoders.append(linear(rows, scaling.whitening[layer].T))
            biases.append(self.encoder_bias[layer] - encoders[-1] @ scaling.input_mean[layer])
            self.decoders[layer].mul_(scaling.output_scale[layer:, None])
        return Transcoder(
            encoders,
            torch.stack(biases),
            cutoffs[:, None].expand_as(self.encoder_bias).clone(),
            self.decoders,
            self.decoder_bias * scaling.output_scale[:, None] + scaling.output_mean,
        )


def _unit(rows: Tensor) -> Tensor:
    return rows.div_(torch.linalg.vector_norm(rows, dim=1, keepdim=True).clamp_(min=1e-20))
