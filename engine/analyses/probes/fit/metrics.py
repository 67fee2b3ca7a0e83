"""Held-out metrics of many binary classifiers at once. A logit of zero or more is positive."""

from dataclasses import dataclass, fields
from typing import Generic, TypeVar

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

Value = TypeVar("Value", float, Tensor)


@dataclass(frozen=True)
class Metrics(Generic[Value]):
    """Numbers for one fit, or tensors with one entry per fit."""

    true_positives: Value
    false_positives: Value
    false_negatives: Value
    true_negatives: Value
    accuracy: Value
    precision: Value
    recall: Value
    f1: Value
    roc_auc: Value
    average_precision: Value


METRICS = tuple(field.name for field in fields(Metrics))


def each_fit(metrics: Metrics[Tensor]) -> list[Metrics[float]]:
    columns = (getattr(metrics, name).tolist() for name in METRICS)
    return [Metrics(*values) for values in zip(*columns, strict=True)]


def binary_metrics(
    logits: Float[Tensor, "fit example"], positive: Bool[Tensor, " example"]
) -> Metrics[Tensor]:
    """Precision and F1 are zero where their denominators are. Tied logits share one threshold."""
    n, n_positive = len(positive), int(positive.sum())
    n_negative = n - n_positive
    # NumPy sorts several times faster than Torch.
    positives, negatives = (
        torch.from_numpy(np.sort(logits.numpy().compress(side.numpy(), axis=1)))
        for side in (positive, ~positive)
    )
    hits, false_alarms = (positives >= 0).sum(1), (negatives >= 0).sum(1)
    below = torch.searchsorted(negatives, positives)
    tied = bool((negatives.gather(1, below.clamp(max=n_negative - 1)) == positives).any())
    below_or_tied = torch.searchsorted(negatives, positives, right=True) if tied else below
    repeated = bool((positives.diff() == 0).any())
    weaker = torch.searchsorted(positives, positives) if repeated else torch.arange(n_positive)
    found = (n_positive - weaker).double()
    called = (hits + false_alarms).double()
    return Metrics(
        true_positives=hits,
        false_positives=false_alarms,
        false_negatives=n_positive - hits,
        true_negatives=n_negative - false_alarms,
        accuracy=(hits + n_negative - false_alarms).double() / n,
        precision=hits / called.clamp(min=1),
        recall=hits.double() / n_positive,
        f1=2 * hits / (called + n_positive),
        roc_auc=(below + below_or_tied).sum(1).double() / (2 * n_positive * n_negative),
        average_precision=(found / (found + n_negative - below)).mean(1),
    )
