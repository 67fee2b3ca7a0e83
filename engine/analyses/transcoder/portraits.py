"""What each living feature fires on, and which tokens its writes promote and suppress."""

import pandas as pd
import torch
from jaxtyping import Int
from torch import Tensor

from engine.analyses.transcoder.clt import Transcoder
from engine.analyses.transcoder.scores import Firings
from engine.analyses.transcoder.sparse import Code
from engine.core.progress import Progress
from engine.model.model import Model
from engine.numerics.kernels import linear

CONTEXTS = 4
TOKENS = 4
FEATURES_AT_ONCE = 128
BLOCK = 64  # The best tokens lie in the blocks with the best maxima, which are quick to find.


def portrait_tables(
    model: Model,
    clt: Transcoder,
    firings: list[Firings],
    tokens: Int[Tensor, "window position"],
    progress: Progress,
) -> dict[str, pd.DataFrame]:
    head = model.head.only(model.vocabulary)
    labels = dict.fromkeys(model.vocabulary.tolist(), "")

    def named(ids: list[int]) -> list[str]:
        for token in ids:
            labels[token] = labels[token] or model.token_label(token)
        return [labels[token] for token in ids]

    progress.stage("Describing the features", len(firings))
    rows, ids, length = [], tokens.flatten().tolist(), tokens.shape[1]
    for layer, fired in enumerate(firings):
        features, places, values = _strongest(fired.code)
        effects = []
        for some in torch.tensor(features, dtype=torch.int64).split(FEATURES_AT_ONCE):
            # The sum of its writes, straight through the final norm's gain and the unembedding.
            write = clt.decoders[layer][some].sum(1)
            write *= write.shape[1] ** 0.5 / write.norm(dim=1, keepdim=True).clamp(min=1e-30)
            write = head.norm(write) - head.norm(torch.zeros_like(write[:1]))
            padded = torch.nn.functional.pad(write, (0, 0, 0, FEATURES_AT_ONCE - len(write)))
            logits = linear(padded, head.weight)[: len(write)]
            best, worst = largest(logits, TOKENS), largest(logits.neg_(), TOKENS)
            effects += model.vocabulary[torch.stack([best, worst], dim=1).cpu()].tolist()
        for feature, at, sizes, (up, down) in zip(features, places, values, effects, strict=True):
            rows.append(
                {
                    "layer": layer,
                    "feature": feature,
                    "fires_on": named([ids[place] for place in at]),
                    "windows": [place // length for place in at],
                    "positions": [place % length for place in at],
                    "activations": sizes,
                    "promotes": named(up),
                    "suppresses": named(down),
                }
            )
        progress.advance()
    windows = {"number": range(len(tokens)), "tokens": map(named, tokens.tolist())}
    return {"clt_portraits": pd.DataFrame(rows), "clt_windows": pd.DataFrame(windows)}


def largest(values: Tensor, k: int) -> Int[Tensor, "row k"]:
    """The indices of `values.topk(k)`, several times faster on long rows."""
    whole = values.shape[1] // BLOCK
    if whole <= k:
        return values.topk(k).indices
    blocks = values[:, : whole * BLOCK].unflatten(1, (whole, BLOCK)).amax(2).topk(k).indices
    places = torch.arange(values.shape[1], device=values.device)
    within = (blocks[..., None] * BLOCK + places[:BLOCK]).flatten(1)
    candidates = torch.cat([within, places[whole * BLOCK :].expand(len(values), -1)], dim=1)
    return candidates.gather(1, values.gather(1, candidates).topk(k).indices)


def _strongest(code: Code) -> tuple[list[int], list[list[int]], list[list[float]]]:
    """The features that fire, and the tokens and values of the strongest firings of each."""
    ranked = code.only(code.values.argsort(descending=True, stable=True))
    groups = ranked.by_feature
    kept = torch.arange(len(groups.order)) - groups.starts[groups.of_entry] < CONTEXTS
    sizes = groups.of_entry[kept].bincount().tolist()
    places = groups.tokens[kept].split(sizes)
    values = ranked.values[groups.order][kept].half().split(sizes)  # Three digits store well.
    return groups.features.tolist(), [x.tolist() for x in places], [x.tolist() for x in values]
