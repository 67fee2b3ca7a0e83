"""The report on held-out states: three lenses side by side, with intervals and self-checks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from engine.analyses.lens.lens import Lens, States
from engine.analyses.lens.metrics import METRICS, token_metrics
from engine.core.errors import LayerscopeError
from engine.core.outcome import Check
from engine.core.progress import Progress
from engine.numerics.divergence import Decode
from engine.numerics.intervals import mean_and_interval

LENSES = ("logit", "untrained", "tuned")
CHECKED_TOKENS = 128
ROUNDING = {"float32": 1e-4, "bfloat16": 0.05, "float16": 0.01}  # Of a mean KL, relative.
SAME_PROBABILITY = 1e-3


@dataclass(frozen=True)
class HeldOut:
    shards: Iterable[States]
    documents: Int[Tensor, " token"]
    targets: Int[Tensor, " token"] | None
    # The model's own output for the first few tokens, made without the head that is under test.
    output: Float[Tensor, "few vocabulary"] | None
    own_head: Decode | None = None  # The model's own way from last states to logits, likewise.
    rounding: float = ROUNDING["float32"]


@dataclass(frozen=True)
class LensReport:
    translators: Lens
    layers: pd.DataFrame  # Each metric and its interval, per lens and layer.
    means: pd.DataFrame  # Each lens's KL, averaged over the layers before the last.
    checks: list[Check]
    curve: pd.DataFrame


def assess(
    tuned: Lens,
    curve: list[dict],
    held_out: HeldOut,
    head: Decode,
    numbers: Sequence[int],
    seed: int,
    progress: Progress,
) -> LensReport:
    """Compare the three lenses on held-out states. `numbers` name the layers in the tables."""
    untrained = Lens.identity(len(numbers), tuned.bias.shape[1], tuned.bias.device)
    progress.stage("Measuring on held-out text", len(held_out.documents))
    parts: list[Tensor] = []
    for shard in held_out.shards:
        if not parts:
            few = shard[:, : CHECKED_TOKENS if held_out.output is None else len(held_out.output)]
            gap = _gap_at_head(few[-1], tuned, head, held_out.output)
            plain_kl = _plain_logit_lens_kl(few, held_out.own_head or head)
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

    _, before, after = overall[0].tolist()
    untrained_kl = float(values[LENSES.index("untrained"), :-1, 0, : few.shape[1]].mean())
    tie = abs(untrained_kl - plain_kl) / max(1, plain_kl)
    # A model in half precision rounds its own logits, which the lenses compute in float32.
    allowed_gap = max(SAME_PROBABILITY, held_out.rounding)
    checks = [
        Check(
            "untrained_ties_logit",
            tie <= held_out.rounding,
            tie,
            "relative gap in mean KL to a logit lens on the model's own head, in float64; should "
            f"be at most {held_out.rounding:g}",
        ),
        Check(
            "fitting_lowers_kl",
            after < before,
            before - after,
            "fall in mean KL; should be above 0",
        ),
        Check(
            "last_layer_is_final",
            gap <= allowed_gap,
            gap,
            "largest gap in probability between the tuned lens, the logit lens and the model, at "
            f"the head's input; should be at most {allowed_gap:g}",
        ),
    ]
    named = pd.DataFrame([row | {"layer": numbers[row["layer"]]} for row in curve])
    return LensReport(tuned, layers, means, checks, named)


def _plain_logit_lens_kl(states: States, head: Decode) -> float:
    """The logit lens's mean KL by its definition, sharing no code with the report's."""
    log_p = head(states[-1]).cpu().double().log_softmax(-1)
    total = 0.0
    for rows in states[:-1]:
        log_q = head(rows).cpu().double().log_softmax(-1)
        total += float(
            torch.nn.functional.kl_div(log_q, log_p, reduction="batchmean", log_target=True)
        )
    return total / (len(states) - 1)


def _gap_at_head(last: Tensor, tuned: Lens, head: Decode, output: Tensor | None) -> float:
    """How far apart both lenses and the model's own output are, at the head's input."""
    logits = [head(last), head(tuned(last, tuned.layers[-1]))]
    if output is not None:
        logits.append(output[: len(last)])
    probabilities = torch.stack(logits).softmax(-1)
    return float((probabilities.amax(0) - probabilities.amin(0)).max())
