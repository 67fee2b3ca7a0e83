"""Frontier and inversion tables, summed up for reading. No torch: the dashboard uses this too."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from engine.analyses.privacy.config import UNQUANTISED
from engine.core.characters import named_pieces
from engine.core.fields import layer_name

USEFUL_KL = 0.5  # The default budget, in nats per token.
LOW_RECOVERY = 0.1
ATTACKER = "The attacker here knows the prefix, sees one position's release, and names one token."
CAUTION = (
    "This shows no release to be safe: an attacker who sees every position, or who has a short "
    "list of candidates, can do far better."
)

FORMATS = {
    "dppl": "{:,.1f}",
    "kl": "{:.3f}",
    "agreement": "{:.0%}",
    "margin_median": "{:.2f}",
    "margin_fraction": "{:.0%}",
    "recovery": "{:.0%}",
}


def subspace_curves(points: pd.DataFrame) -> pd.DataFrame:
    """The noise-free releases, by layer, bits, subspace and k.

    A metric is the median over the random draws, and its interval spans all of theirs.
    """
    summaries = {}
    for metric in FORMATS:
        summaries[metric] = (metric, "median")
        for end, extreme in (("low", "min"), ("high", "max")):
            column = f"{metric}_{end}"
            summaries[column] = (column if column in points else metric, extreme)
    quiet = points[points["noise"] == 0]
    return quiet.groupby(["layer", "bits", "noise", "subspace", "k"], as_index=False).agg(
        **summaries
    )


def frontier_headline(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Each subspace's utility and leakage by layer and k, at the most bits and without noise.

    `chosen` marks the run's first layer.
    """
    curves = subspace_curves(tables["frontier_points"])
    curves = curves[curves["bits"] == curves["bits"].max()]
    return curves.assign(series=curves["subspace"], chosen=curves["layer"] == curves["layer"].min())


def frontier_finding(tables: Mapping[str, pd.DataFrame], most_kl: float = USEFUL_KL) -> str:
    """The least recovery within a budget of KL, beside what needs no release at all."""
    points = tables["frontier_points"]
    best = _least_recovery(points, most_kl)
    if best is None:
        return f"No release keeps KL within {most_kl:g}: the lowest is {points['kl'].min():.2f}."
    return (
        f"Within KL {most_kl:g}, the hardest release to read is {describe(best)}. From it, an "
        f"attacker who knows the prefix and sees one position names the token {best.recovery:.0%} "
        f"of the time over {tables['frontier_data']['prefixes'].item()} prefixes, against "
        f"{best.blind_recovery:.0%} from the model's predictions alone; a stronger one may do "
        "better."
    )


def _least_recovery(points: pd.DataFrame, most_kl: float) -> Any:
    """The release with the lowest recovery within a budget of KL, or None if none is within it."""
    order = ["recovery", "informed_recovery", "margin_fraction", "kl"]
    return next(points[points["kl"] <= most_kl].sort_values(order).itertuples(), None)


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
    lead = (scaled["identity"] - scaled["behavior"]).dropna()
    if metric == "agreement":  # The only metric of which more is better.
        lead = -lead
    for (k, before), (next_k, after) in pairwise(lead.items()):
        if before < 0 <= after:
            return k * (next_k / k) ** (before / (before - after))
    return None


def budget_answer(points: pd.DataFrame, most_kl: float) -> str:
    """The least recovery within a budget of KL, and the least KL at which recovery is low."""
    sentences = [ATTACKER]
    best = _least_recovery(points, most_kl)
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
    table = subspace_curves(points).set_index(["layer", "bits", "subspace", "k"])[list(FORMATS)]
    table = table.rename(index=layer_name, level="layer")
    parts = [
        sizes_sentence(tables["frontier_data"]),
        "Without noise; random is the median of its draws. frontier_points has every release.\n"
        + table.to_string(formatters={name: form.format for name, form in FORMATS.items()}),
        budget_answer(points, USEFUL_KL),
    ]
    return "\n\n".join(parts)


def inversion_headline(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Each token of the prompt, and what the search made of it."""
    return named_tokens(tables["inversion_tokens"])


def named_tokens(tokens: pd.DataFrame) -> pd.DataFrame:
    """An inversion's tokens in order, with split characters named."""
    tokens = tokens.sort_values("position")
    return tokens.assign(
        token=named_pieces(tokens["token"].tolist()),
        recovered=named_pieces(tokens["recovered"].tolist()),
    )


def inversion_sentence(tables: Mapping[str, pd.DataFrame]) -> str:
    """How much of the prompt the search recovered, and at what cost."""
    [run] = tables["inversions"].itertuples()
    tokens = tables["inversion_tokens"]
    counts = ", ".join(f"{n} {status}" for status, n in tokens["status"].value_counts().items())
    return (
        f"From {describe(run)}, a search that never saw the prompt got "
        f"{tokens['correct'].sum()} of {len(tokens)} tokens right ({counts}), in "
        f"{run.seconds:.1f} s and {tokens['candidates'].sum():,} candidates."
    )


def inversion_report(tables: Mapping[str, pd.DataFrame]) -> str:
    run = tables["inversions"].iloc[0]
    tokens = inversion_headline(tables)[["token", "recovered", "status", "candidates"]]
    return f"Prompt:    {run['prompt']}\nRecovered: {run['recovered']}\n\n" + tokens.to_string(
        index=False
    )
