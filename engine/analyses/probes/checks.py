"""The self-checks of a probe run."""

from collections import defaultdict
from collections.abc import Sequence

import pandas as pd
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from engine.analyses.probes.fit.columns import CHUNK_ELEMENTS
from engine.analyses.probes.inputs.partition import Partition
from engine.analyses.probes.results import FitSettings, ProbeFit
from engine.core.outcome import Check


def stored_gradient(
    probes: Sequence[ProbeFit],
    features: Float[Tensor, "example feature"],
    members: Bool[Tensor, "label example"],
) -> float:
    """The largest gradient entry of the stated objective, over probes with one training set.

    It uses only the raw matrix and the numbers that are stored, and none of the solver's code.
    """
    by_support = defaultdict(list)  # Dense probes share theirs, and so one pass over the matrix.
    for probe in probes:
        by_support[probe.selected_features.numpy().tobytes()].append(probe)
    sizes = [_gradients(some, features, members).abs().max() for some in by_support.values()]
    return float(torch.stack(sizes).max())


def _gradients(
    probes: list[ProbeFit],
    features: Float[Tensor, "example feature"],
    members: Bool[Tensor, "label example"],
) -> Float[Tensor, "probe k+1"]:
    """The gradients of probes on the same columns, which therefore have the same preprocessing."""
    first, train = probes[0], probes[0].train_indices
    coefficients = torch.stack([probe.coefficients for probe in probes])
    intercepts = coefficients.new_tensor([[probe.intercept] for probe in probes])
    positive = members[[probe.classes.positive_label for probe in probes]]
    n_positive = positive[:, train].sum(1, keepdim=True).double()
    weights = 0.5 / torch.where(positive, n_positive, len(train) - n_positive)
    of_coefficients = first.settings.l2_strength * coefficients
    of_intercepts = torch.zeros_like(intercepts)
    for rows in train.split(max(1, CHUNK_ELEMENTS // first.k)):
        raw = features[rows[:, None], first.selected_features].cpu().double()
        columns = (raw - first.preprocess_mean) / first.preprocess_scale
        probability = (coefficients @ columns.T + intercepts).sigmoid()
        residual = weights[:, rows] * (probability - positive[:, rows].double())
        of_coefficients += residual @ columns
        of_intercepts += residual.sum(1, keepdim=True)
    return torch.cat([of_coefficients, of_intercepts], dim=1)


def probe_checks(fits: pd.DataFrame, partition: Partition, gradient: float) -> list[Check]:
    """A probe run's self-checks. `gradient` is the largest that `stored_gradient` found."""
    split = partition.split
    leaked = torch.isin(partition.similar[split.test], partition.similar[split.train])
    leaked |= torch.isin(partition.groups[split.test], partition.groups[split.train])
    most = 2 * FitSettings().gradient_tolerance  # The solver's own, and as much for rounding.
    lost = int((~fits.loc[~fits["arm"].isin(["probe", "dense"]), "converged"]).sum())
    checks = [
        Check(
            "split_is_disjoint",
            not leaked.any(),
            int(leaked.sum()),
            "test rows whose near copy, twin or group is in training; should be 0",
        ),
        Check(
            "probes_converged",
            gradient <= most,
            gradient,
            f"largest gradient of the stored coefficients; should be at most {most:g}",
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
