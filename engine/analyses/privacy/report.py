"""Frontier and inversion tables, summed up for reading. No torch: the dashboard uses this too."""

from typing import Any

import numpy as np
import pandas as pd

from engine.analyses.privacy.config import UNQUANTISED
from engine.core.fields import layer_name

USEFUL_KL = 0.5  # The default budget, in nats per token.
PRIVATE_RECOVERY = 0.1  # A release that gives the token away more often is not called private.


def describe(point: Any) -> str:
    """A release in words."""
    words = "the full state" if point.subspace == "full" else f"{point.subspace} at k = {point.k}"
    words += f" (draw {point.draw})" * bool(point.draw)
    words += f", {point.bits} bits" * (point.bits != UNQUANTISED)
    words += f", {point.noise_shape} noise {point.noise:g}" * bool(point.noise)
    return f"{words}, at layer {layer_name(point.layer)}"


def pareto(points: pd.DataFrame, cost: str, leak: str) -> pd.Series:
    """Whether no other point is as good on both counts and better on one. Lower is better."""
    x, y = points[cost].to_numpy(), points[leak].to_numpy()
    beaten = (x <= x[:, None]) & (y <= y[:, None]) & ((x < x[:, None]) | (y < y[:, None]))
    return pd.Series(~beaten.any(1), points.index)


def crossover(points: pd.DataFrame, metric: str) -> float | None:
    """The k at which behavior overtakes identity in utility, interpolated on log k."""
    wide = points.pivot_table(index="k", columns="subspace", values=metric)
    if not {"behavior", "identity"} <= set(wide):
        return None
    scaled = np.arcsinh(wide) if metric == "dppl" else wide
    lead = (
        (scaled["identity"] - scaled["behavior"]) * (-1 if metric == "agreement" else 1)
    ).dropna()
    for (k, before), (next_k, after) in zip(lead.items(), list(lead.items())[1:], strict=False):
        if before < 0 <= after:
            return k * (next_k / k) ** (before / (before - after))
    return None


def budget_answer(points: pd.DataFrame, most_kl: float) -> tuple[bool, str]:
    """Whether a release is shown to be both useful and private, and the least leakage in budget.

    Exposure is the worse of plain recovery and of what the release adds to an informed guess.
    """
    points = points[points["draw"] == 0]  # The luckiest of several random draws is no advice.
    gain = points["informed_recovery"] - points["blind_recovery"]
    points = points.assign(exposure=np.maximum(points["recovery"], gain))
    useful = points[points["kl"] <= most_kl].sort_values(["exposure", "margin_fraction", "kl"])
    hidden = points[points["exposure"] < PRIVATE_RECOVERY].sort_values("kl")
    hopeful = hidden[hidden["kl"] <= most_kl]
    shown = bool((hopeful["recovery_high"] < PRIVATE_RECOVERY).any())
    if hopeful.empty:
        sentences = ["No release tried here is both useful and private."]
    else:
        sentences = [] if shown else ["Too few prefixes to call a release private: use 40 or more."]
    for best in useful.head(1).itertuples():
        sentences.append(
            f"The least leakage at KL below {most_kl:g} is {describe(best)} (KL {best.kl:.2f}). "
            f"The nearest code names the true token {best.recovery:.0%} of the time (95% interval "
            f"{best.recovery_low:.0%} to {best.recovery_high:.0%}); with the model's predictions "
            f"too, {best.informed_recovery:.0%}; the predictions alone, {best.blind_recovery:.0%}."
        )
    if useful.empty:
        sentences.append(f"None keeps KL below {most_kl:g}.")
    for cheapest in hidden.head(int(hopeful.empty)).itertuples():
        sentences.append(
            f"Recovery falls below {PRIVATE_RECOVERY:.0%} only from KL {cheapest.kl:.2f}, with "
            f"{describe(cheapest)}."
        )
    return shown, " ".join(sentences)


def sizes_sentence(data: pd.DataFrame) -> str:
    row = data.iloc[0]
    return (
        f"Protocol {row['protocol']}. Utility: {row['eval_tokens']:,} held-out tokens from "
        f"{row['eval_documents']} documents, perplexity {row['perplexity']:.1f}. Leakage: "
        f"{row['prefixes']} prefixes, each against all {row['vocabulary']:,} tokens."
    )


def frontier_report(tables: dict[str, pd.DataFrame]) -> str:
    points = tables["frontier_points"]
    shown = ["dppl", "kl", "agreement", "margin_median", "margin_fraction", "recovery"]
    quiet = points[points["noise"] == 0]
    table = (
        quiet.groupby(["layer", "bits", "subspace", "k"])[shown]
        .median()
        .rename(index=layer_name, level=0)
    )
    formats = dict(
        zip(shown, ["{:,.1f}", "{:.3f}", "{:.0%}", "{:.2f}", "{:.0%}", "{:.0%}"], strict=True)
    )
    parts = [
        sizes_sentence(tables["frontier_data"]),
        "Without noise; random is the median of its draws. frontier_points has every release.\n"
        + table.to_string(formatters={name: form.format for name, form in formats.items()}),
        budget_answer(points, USEFUL_KL)[1],
    ]
    return "\n\n".join(parts)


def inversion_sentence(tables: dict[str, pd.DataFrame]) -> str:
    [run], tokens = tables["inversions"].itertuples(), tables["inversion_tokens"]
    counts = ", ".join(f"{n} {status}" for status, n in tokens["status"].value_counts().items())
    return (
        f"From {describe(run)}: {tokens['correct'].sum()} of {len(tokens)} tokens right "
        f"({counts}), in {run.seconds:.1f} s and {tokens['candidates'].sum():,} candidates."
    )


def inversion_report(tables: dict[str, pd.DataFrame]) -> str:
    run, columns = tables["inversions"].iloc[0], ["token", "recovered", "status", "candidates"]
    return (
        f"Prompt:    {run['prompt']}\nRecovered: {run['recovered']}\n"
        f"{inversion_sentence(tables)}\n\n"
        + tables["inversion_tokens"][columns].to_string(index=False)
    )
