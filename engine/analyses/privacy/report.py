"""Frontier and inversion tables, summed up for reading. No torch: the dashboard uses this too."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from engine.analyses.privacy.config import UNQUANTISED
from engine.core.fields import layer_name

USEFUL_KL = 0.5  # The default budget, in nats per token.
LOW_RECOVERY = 0.1
ATTACKER = "The attacker here knows the prefix, sees one position's release, and names one token."
CAUTION = (
    "This shows no release to be safe: an attacker who sees every position, or who has a short "
    "list of candidates, can do far better."
)


def describe(point: Any) -> str:
    """A release in words."""
    words = "the full state" if point.subspace == "full" else f"{point.subspace} at k = {point.k}"
    if point.draw:
        words += f" (draw {point.draw})"
    if point.bits != UNQUANTISED:
        words += f", {point.bits} bits"
    if point.noise:
        words += f", {point.noise_shape} noise {point.noise:g}"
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


def budget_answer(points: pd.DataFrame, most_kl: float) -> str:
    """The least recovery within a budget of KL, and the least KL at which recovery is low."""
    sentences = [ATTACKER]
    order = ["recovery", "informed_recovery", "margin_fraction", "kl"]
    best = next(points[points["kl"] <= most_kl].sort_values(order).itertuples(), None)
    if best is None:
        sentences.append(f"No release keeps KL within {most_kl:g}.")
    else:
        sentences.append(f"Within KL {most_kl:g}, recovery is lowest with {_in_full(best)}")
    if best is None or best.recovery >= LOW_RECOVERY:
        cheapest = next(
            points[points["recovery"] < LOW_RECOVERY].sort_values("kl").itertuples(), None
        )
        if cheapest is None:
            sentences.append(f"No release brings recovery below {LOW_RECOVERY:.0%}.")
        else:
            sentences.append(
                f"The cheapest release with recovery below {LOW_RECOVERY:.0%} is "
                f"{_in_full(cheapest)}"
            )
    return " ".join([*sentences, CAUTION])


def _in_full(point: Any) -> str:
    """A release, its cost and its three recoveries, as the end of a sentence."""
    return (
        f"{describe(point)} (KL {point.kl:.2f}): the nearest code names the true token "
        f"{point.recovery:.0%} of the time (95% interval {point.recovery_low:.0%} to "
        f"{point.recovery_high:.0%}); with the model's predictions too, "
        f"{point.informed_recovery:.0%}; the predictions alone, {point.blind_recovery:.0%}."
    )


def sizes_sentence(data: pd.DataFrame) -> str:
    row = data.iloc[0]
    return (
        f"Protocol {row['protocol']}. Utility: {row['eval_tokens']:,} held-out tokens from "
        f"{row['eval_documents']} documents, perplexity {row['perplexity']:.1f}. Leakage: "
        f"{row['prefixes']} prefixes, each against all {row['vocabulary']:,} tokens."
    )


def frontier_report(tables: Mapping[str, pd.DataFrame]) -> str:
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
        budget_answer(points, USEFUL_KL),
    ]
    return "\n\n".join(parts)


def inversion_sentence(tables: Mapping[str, pd.DataFrame]) -> str:
    [run], tokens = tables["inversions"].itertuples(), tables["inversion_tokens"]
    counts = ", ".join(f"{n} {status}" for status, n in tokens["status"].value_counts().items())
    return (
        f"From {describe(run)}: {tokens['correct'].sum()} of {len(tokens)} tokens right "
        f"({counts}), in {run.seconds:.1f} s and {tokens['candidates'].sum():,} candidates."
    )


def inversion_report(tables: Mapping[str, pd.DataFrame]) -> str:
    run, columns = tables["inversions"].iloc[0], ["token", "recovered", "status", "candidates"]
    return (
        f"Prompt:    {run['prompt']}\nRecovered: {run['recovered']}\n"
        f"{inversion_sentence(tables)}\n\n"
        + tables["inversion_tokens"][columns].to_string(index=False)
    )
