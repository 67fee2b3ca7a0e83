"""The self-checks of a probe run."""

import pandas as pd
import torch
from torch import Tensor

from engine.analyses.probes.fit.split import Split
from engine.core.outcome import Check


def probe_checks(
    fits: pd.DataFrame, split: Split, sequences: Tensor, groups: Tensor, tolerance: float
) -> list[Check]:
    leaked = torch.isin(sequences[split.test], sequences[split.train])
    leaked |= torch.isin(groups[split.test], groups[split.train])
    gradient = fits.loc[fits["arm"].isin(["probe", "dense"]), "gradient"].max()
    lost = int((~fits["converged"]).sum())
    checks = [
        Check(
            "split_is_disjoint",
            not leaked.any(),
            int(leaked.sum()),
            "test rows that share a text or a group with a training row; should be 0",
        ),
        Check(
            "probes_converged",
            bool(gradient <= tolerance),
            gradient,
            f"largest gradient entry of any main fit; should be at most {tolerance:g}",
        ),
        Check("controls_converged", not lost, lost, "control fits left out; should be 0"),
    ]
    # Layers, labels and ks share each permutation, so only repeats are independent.
    by_repeat = fits[fits["arm"] == "shuffled_labels"].groupby("repeat")["roc_auc"].mean().dropna()
    if len(by_repeat) >= 5:
        slack = max(0.05, 4 * by_repeat.sem())
        checks.append(
            Check(
                "shuffled_labels_at_chance",
                bool(abs(by_repeat.mean() - 0.5) <= slack),
                by_repeat.mean(),
                f"mean ROC-AUC with shuffled labels; should be within {slack:.2f} of 0.5",
            )
        )
    return checks
