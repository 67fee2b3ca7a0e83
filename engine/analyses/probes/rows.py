"""Sweeps as table rows."""

from collections.abc import Iterator
from typing import Any

from engine.analyses.probes.fit.metrics import METRICS
from engine.analyses.probes.results import ProbeFit, Sweep

Row = dict[str, Any]


def fit_rows(sweep: Sweep) -> Iterator[Row]:
    for probe in sweep.results:
        yield _main_row("probe", probe)
    if sweep.dense:
        yield _main_row("dense", sweep.dense)
    arms = {
        "random_coordinates": sweep.random_coordinate_controls,
        "shuffled_labels": sweep.label_shuffle_controls,
    }
    for arm, controls in arms.items():
        for k, control in zip(sweep.ks, controls, strict=True):
            columns = {name: getattr(control, name).tolist() for name in METRICS}
            columns |= {"repeat": control.repeats.tolist(), "features": control.supports.tolist()}
            for values in zip(*columns.values(), strict=True):
                yield dict(zip(columns, values, strict=True), arm=arm, k=k, converged=True)
    for lost in sweep.rejections:
        yield {
            "arm": lost.arm,
            "k": lost.k,
            "repeat": lost.repeat,
            "features": lost.support.tolist(),
            "converged": False,
            "gradient": lost.gradient_inf_norm,
        }


def _main_row(arm: str, probe: ProbeFit) -> Row:
    return vars(probe.metrics) | {
        "arm": arm,
        "k": probe.k,
        "repeat": 0,
        "features": probe.selected_features.tolist(),
        "converged": probe.converged,
        "intercept": probe.intercept,
        "objective": probe.objective,
        "gradient": probe.gradient_inf_norm,
    }


def feature_rows(sweep: Sweep) -> Iterator[Row]:
    for probe in sweep.results:
        columns = {
            "feature": probe.selected_features,
            "score": probe.feature_scores[probe.selected_features],
            "coefficient": probe.coefficients,
            "mean": probe.preprocess_mean,
            "scale": probe.preprocess_scale,
        }
        for rank, values in enumerate(zip(*(c.tolist() for c in columns.values()), strict=True), 1):
            yield dict(zip(columns, values, strict=True), k=probe.k, rank=rank)
