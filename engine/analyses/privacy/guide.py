"""An attacker's guess at which tokens to try first: ridge from a release to the token's embedding.

It is fitted on the bundled corpus and on random tokens. It only orders the search; the model itself
verifies every token.
"""

from dataclasses import dataclass
from functools import partial
from weakref import WeakKeyDictionary

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import normalize

from engine.activations.batch import Batch
from engine.analyses.privacy.release import Release
from engine.core.cache import content_key
from engine.core.outcome import Context
from engine.model.model import Model
from engine.numerics.kernels import linear
from engine.numerics.moments import Moments, Spectrum
from engine.text.corpus import BUNDLED_CORPUS, read_corpus

WINDOW = 32
WINDOWS_PER_WIDTH = 0.5  # Of each kind, so about 32 tokens for each weight of an output.
BATCH_WINDOWS = 64
_WHITENED: WeakKeyDictionary[Model, Tensor] = WeakKeyDictionary()  # Freed with their model.


@dataclass(frozen=True)
class Guide:
    embeddings: Float[Tensor, "token width"]  # Whitened, of length 1, in the vocabulary's order.
    weight: Float[Tensor, "width width"]
    bias: Float[Tensor, " width"]
    gain: float  # The share of its own embedding that a token's estimate holds.

    def estimate(self, codes: Float[Tensor, "*batch width"]) -> Tensor:
        return linear(codes, self.weight, self.bias)

    def scores(self, estimate: Float[Tensor, " width"]) -> Float[Tensor, " token"]:
        return linear(estimate[None], self.embeddings)[0]

    def drift(self, codes: Float[Tensor, "tried width"], tried: Int[Tensor, " tried"]) -> Tensor:
        """What the prefix adds to every estimate, as the tokens tried so far show it."""
        return self.estimate(codes.mean(0)) - self.gain * self.embeddings[tried].mean(0)


def fit_guide(model: Model, release: Release, centered: bool, context: Context) -> Guide:
    """The guide for one release, from the cache if it was fitted before."""
    embeddings, layer = _whitened_embeddings(model), release.setting.layer

    def read(batch: Batch) -> dict[str, Tensor]:
        return {"states": batch.read(model, [("resid_post", layer)])[0]}

    def compute() -> dict[str, Tensor]:
        windows = _training_windows(model, max(64, int(WINDOWS_PER_WIDTH * embeddings.shape[1])))
        context.progress.stage("Learning which tokens to try first", len(windows))
        generator, codes, tokens = torch.Generator().manual_seed(0), [], []
        for some in windows.split(BATCH_WINDOWS):
            batch = Batch.of(model, some, bos=centered).without_first()
            key = content_key("guide", model.key, layer, batch.ids)
            states = context.cache.remember(key, partial(read, batch))["states"].to(model.device)
            codes.append(release(states, generator) - release.project.center)
            tokens.append(batch.tokens)
            context.progress.advance(len(some))
        rows = torch.searchsorted(model.vocabulary, torch.cat(tokens))
        return _ridge(torch.cat(codes), embeddings[rows])

    key = content_key("guide", model.key, centered, release.setting, *release.tensors().values())
    found = context.cache.remember(key, compute)
    weight, bias = (found[name].to(model.device) for name in ("weight", "bias"))
    return Guide(embeddings, weight, bias, float(found["gain"]))


def _whitened_embeddings(model: Model) -> Float[Tensor, "token width"]:
    if model not in _WHITENED:
        rows = model.embeddings[model.vocabulary]
        moments = Moments.of(rows)
        spectrum = Spectrum.of(moments.covariance)
        whitening = spectrum.whitening(1e-4 * float(spectrum.values.mean())).to(rows)
        whitened = linear(rows.sub_(moments.mean), whitening)
        _WHITENED[model] = normalize(whitened, dim=1, out=whitened)
    return _WHITENED[model]


def _training_windows(model: Model, count: int) -> Int[Tensor, "window position"]:
    """The guide's training tokens: `count` windows of text, and as many of random tokens."""
    text: list[int] = []
    for document in read_corpus(BUNDLED_CORPUS).documents:
        text += next(model.encode([document]))[: 4 * WINDOW]
        if len(text) >= count * WINDOW:
            break
    natural = torch.tensor(text[: min(count, len(text) // WINDOW) * WINDOW]).view(-1, WINDOW)
    picks = torch.randint(
        len(model.vocabulary), (count, WINDOW), generator=torch.Generator().manual_seed(0)
    )
    return torch.cat([natural, model.vocabulary[picks]])


def _ridge(codes: Tensor, targets: Tensor) -> dict[str, Tensor]:
    moments = Moments.of(codes, targets)
    weight = moments.ridge(1e-3 * float(moments.covariance.diagonal().median()) + 1e-20)
    explained = (weight.T.cpu() * moments.cross).sum()
    return {
        "weight": weight,
        "bias": moments.target_mean - weight @ moments.mean,
        "gain": explained / float(targets.var(0, correction=0).sum()),
    }
