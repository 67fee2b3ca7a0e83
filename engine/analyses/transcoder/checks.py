"""The self-checks of a transcoder run."""

import pandas as pd

from engine.analyses.transcoder.report import spearman
from engine.core.outcome import Check

LEAST_SPEARMAN = 0.8
MOST_DRIFT = 0.2


def clt_checks(tables: dict[str, pd.DataFrame], active: int | None) -> list[Check]:
    """A transcoder run's self-checks. `active` is its sparsity setting, or None if imported."""
    layers, sample = tables["clt_layers"], tables["clt_score_checks"]
    worst, rank = layers["nmse"].max(), spearman(sample["score"], sample["ablation"])
    checks = [
        Check(
            "beats_the_mean",
            bool(worst < 1),
            worst,
            "largest held-out normalised MSE of any layer; should be below 1",
        ),
        Check(
            "scores_rank_like_ablations",
            bool(rank >= LEAST_SPEARMAN),
            rank,
            f"Spearman correlation over {len(sample)} features; should be at least "
            f"{LEAST_SPEARMAN}",
        ),
    ]
    if active:
        ratio = layers["active"].sum() / active
        meaning = f"held-out active features over the setting; should be within {MOST_DRIFT} of 1"
        checks.append(Check("sparsity_as_set", bool(abs(ratio - 1) <= MOST_DRIFT), ratio, meaning))
    ablations = tables["clt_ablations"]
    if len(ablations) and not ablations["whole"].all():
        equal = ablations[~ablations["whole"]].set_index("ablated")
        each = equal["kl"] / equal["active"].clip(lower=1e-12)  # A score is per firing too.
        ratio = each["backbone"] / max(each["scaffold"], 1e-12)
        meaning = (
            "KL per removed firing, backbone over as many scaffold features; should be above 1"
        )
        checks.append(Check("backbone_matters_more", bool(ratio > 1), ratio, meaning))
    return checks
