"""Each firing's first-order effect on the real model's loss, and the features' scores and classes.

Removing feature f's writes at token t changes its window's summed next-token loss by about

    effect = -a_tf sum over m of W_dec,f->m . dLoss/dy_m,t

where y_m is the output of layer m's MLP. A feature's score is the mean |effect| of its firings.
"""

from dataclasses import dataclass, replace

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from engine.analyses.transcoder.clt import States, Transcoder
from engine.analyses.transcoder.report import classify
from engine.analyses.transcoder.sparse import Code, Entries


@dataclass(frozen=True)
class Firings:
    """One layer's code on all the held-out tokens, and each entry's effect."""

    code: Code
    effects: Entries

    @staticmethod
    def join(parts: list["Firings"]) -> "Firings":
        tokens, start = [], 0
        for part in parts:
            tokens.append(part.code.tokens + start)
            start += part.code.n_tokens
        rest = ((part.code.features, part.code.values, part.effects) for part in parts)
        features, values, effects = (torch.cat(column).cpu() for column in zip(*rest, strict=True))
        return Firings(Code(torch.cat(tokens).cpu(), features, values, start), effects)


def firings_of(clt: Transcoder, codes: list[Code], gradients: States) -> list[Firings]:
    found, by_token = [], gradients.transpose(0, 1).contiguous()
    for layer, code in enumerate(codes):
        slopes = code.dots(clt.decoders[layer], by_token[:, layer:])
        found.append(Firings(replace(code), -code.values * slopes))  # A copy drops the sorted one.
    return found


def feature_table(
    firings: list[Firings], n_features: int, threshold: float, min_fires: int
) -> pd.DataFrame:
    """A row per layer and feature, in that order. A dead feature has no score."""
    tables = []
    for layer, fired in enumerate(firings):
        counts = fired.code.features.bincount(minlength=n_features)
        totals: Float[Tensor, " feature"] = fired.code.features.bincount(
            fired.effects.abs().double(), n_features
        )
        columns = {"score": (totals / counts).float().numpy(), "fire_count": counts.numpy()}
        tables.append(pd.DataFrame(columns).assign(layer=layer, feature=range(n_features)))
    table = pd.concat(tables, ignore_index=True)
    return table.assign(**{"class": classify(table, threshold, min_fires)})
