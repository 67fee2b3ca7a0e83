"""The report on held-out states: three lenses side by side, with intervals and self-checks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from engine.analyses.lens.metrics import METRICS, token_metrics
from engine.analyses.lens.translators import States, Translators
from engine.core.errors import LayerscopeError
from engine.core.outcome import Check
from engine.core.progress import Progress
from engine.numerics.divergence import Decode
from engine.numerics.intervals import mean_and_interval

LENSES = ("logit", "untrained", "tuned")
TIE = 1e-4
SAME_PROBABILITY = 1e-3


@dataclass(frozen=True)
class HeldOut:
    shards: Iterable[States]
    documents: Int[Tensor, " token"]
    targets: Int[Tensor, " token"] | None
    # The model's own output for the first few tokens, made without the head that is under test.
    output: Float[Tensor, "few vocabulary"] | None


@dataclass(frozen=True)
class LensReport:
    translators: Translators
    layers: pd.DataFrame  # Each metric and its interval, per lens and layer.
    means: pd.DataFrame  # Each lens's KL, averaged over the layers before the last.
    checks: list[Check]
    curve: pd.DataFrame


def assess(
    tuned: Translators,
    curve: list[dict],
    held_out: HeldOut,
    head: Decode,
    numbers: Sequence[int],
    seed: int,
    progress: Progress,
) -> LensReport:
    """`numbers` are what the layers are called in the tables."""
    untrained = Translators.identity(len(numbers), tuned.bias.shape[1], tuned.bias.device)
    progress.stage("Measuring on held-out text", len(held_out.documents))
    parts: list[Tensor] = []
    for shard in held_out.shards:
        if not parts:
            gap = _gap_at_head(shard[-1], tuned, head, held_out.output)
        done = sum(part.shape[-1] for part in parts)
        targets = None if held_out.targets is None else held_out.targets[done:]
        parts.append(token_metrics(shard, [None, untrained, tuned], head, targets, progress))
    values = torch.cat(parts, dim=-1)
    if broken := values[:, :, 0].isnan().any(-1).nonzero().tolist():
        lens, layer = broken[0]
        raise LayerscopeError(f"The {LENSES[lens]} lens gives NaN at layer {numbers[layer]}.")

    summary = mean_and_interval(values, held_out.documents, seed)
    layers = pd.MultiIndex.from_product([LENSES, numbers], names=["lens", "layer"]).to_frame(False)
    for index, metric in enumerate(METRICS):
        for suffix, table in zip(("", "_low", "_high"), summary, strict=True):
            layers[metric + suffix] = table[:, :, index].flatten().numpy()
    overall = mean_and_interval(values[:, :-1, 0].mean(1), held_out.documents, seed)
    means = pd.DataFrame(overall.T.numpy(), columns=["kl", "kl_low", "kl_high"]).assign(lens=LENSES)

    logit, before, after = overall[0].tolist()
    tie = abs(before - logit)
    checks = [
        Check(
            "untrained_ties_logit", tie <= TIE, tie, f"gap in mean KL; should be at most {TIE:g}"
        ),
        Check(
            "fitting_lowers_kl",
            after < before,
            before - after,
            "fall in mean KL; should be above 0",
        ),
        Check(
            "last_layer_is_final",
            gap <= SAME_PROBABILITY,
            gap,
            "largest gap in probability between the tuned lens, the logit lens and the model, at "
            f"the head's input; should be at most {SAME_PROBABILITY:g}",
        ),
    ]
    named = pd.DataFrame([row | {"layer": numbers[row["layer"]]} for row in curve])
    return LensReport(tuned, layers, means, checks, named)


def _gap_at_head(last: Tensor, tuned: Translators, head: Decode, output: Tensor | None) -> float:
    last = last[: 128 if output is None else len(output)]
    logits = [head(last), head(tuned(last, -1))] + ([] if output is None else [output[: len(last)]])
    probabilities = torch.stack(logits).softmax(-1)
    return float((probabilities.amax(0) - probabilities.amin(0)).max())
