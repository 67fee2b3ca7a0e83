"""A probe run: examples -> a sweep per layer and label -> repeated splits -> tables."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from engine.analyses.probes.checks import probe_checks, stored_gradient
from engine.analyses.probes.config import ProbeConfig
from engine.analyses.probes.fit.selectors import search_of
from engine.analyses.probes.fit.sweep import Plan, dense_probes, sweep_labels
from engine.analyses.probes.fit.task import Task
from engine.analyses.probes.inputs.matrix import Matrix
from engine.analyses.probes.inputs.partition import on_both_sides
from engine.analyses.probes.inputs.spaces import Channel
from engine.analyses.probes.inputs.subject import Subject, open_subject
from engine.analyses.probes.results import FitSettings
from engine.analyses.probes.rows import Row, feature_rows, fit_rows
from engine.analyses.probes.stored import ARTIFACT, dense_tensors, input_tensors
from engine.core.outcome import Context, Outcome

SPLIT_SEEDS = 1_000_003  # Apart from the seeds of the controls, and of runs with nearby seeds.


@torch.no_grad()
def run_probe(config: ProbeConfig, context: Context) -> Outcome:
    subject = open_subject(config, context)
    config, space = subject.settings.config, subject.space
    tables, dense, gradient = _sweep_layers(config, subject, context)
    splits = _repeated_splits(config, subject, tables["probe_layers"], context)
    tables["probe_splits"] = pd.DataFrame(splits)
    narrowest = min(space.widths.values())
    tables["probe_searches"] = pd.DataFrame(
        {"k": k, **search_of(config.selector, k, config.ks, narrowest)._asdict()} for k in config.ks
    )
    if space.classes is not None:
        used = tables["probe_features"][["layer", "feature"]].drop_duplicates()
        tables["probe_feature_classes"] = used.merge(space.classes).astype({"class": str})
    described, notes = _describe(subject, config.test_fraction)
    checks = probe_checks(tables["probe_fits"], subject.partition, gradient) + space.checks
    artifacts = {ARTIFACT: dense | input_tensors(subject, context.cache)}
    settled = subject.settings.settled
    return Outcome(subject.origin, tables | described, checks, notes, artifacts, settled)


def _task(config: ProbeConfig, subject: Subject, matrix: Matrix, labels: list[int]) -> Task:
    settings = FitSettings(**config.model_dump(include=set(FitSettings.model_fields)))
    members = subject.examples.members[labels]
    return Task(matrix, members, [(n, None) for n in labels], subject.partition.split, settings)


def _sweep_layers(
    config: ProbeConfig, subject: Subject, context: Context
) -> tuple[dict[str, pd.DataFrame], dict[str, torch.Tensor], float]:
    """The tables of every layer's fits, the dense probes' weights, and the largest gradient."""
    partition, space, names = subject.partition, subject.space, subject.examples.names
    plan = Plan(config.ks, config.n_random_subsets, config.n_label_shuffles, config.dense)
    sizes = {"n_train": len(partition.split.train), "n_test": len(partition.split.test)}
    fits, features, gradients = [], [], []
    trials: list[Row] = []
    channels: list[Row] = []
    dense: dict[str, torch.Tensor] = {}
    context.progress.stage("Fitting probes and controls", len(space.widths))
    for layer in space.widths:
        task = _task(config, subject, subject.pooled(layer), partition.probed)
        channels += _channel_rows(task, subject, layer)
        task = replace(task, features=space.released(task.features, layer))
        trials += _trial_rows(config, subject, task.features, layer)
        sweeps = sweep_labels(task, plan)
        rows: list[Row] = []
        for label, sweep in zip(partition.probed, sweeps, strict=True):
            place = {"label": names[label], "layer": layer}
            rows += [place | row for row in fit_rows(sweep)]
            if sweep.dense:
                dense |= dense_tensors(sweep.dense, layer)
            features += [place | row for row in feature_rows(sweep)]
        fits.append(pd.DataFrame(rows).assign(**sizes, site=space.name))
        probes = [probe for sweep in sweeps for probe in sweep.main_fits]
        gradients.append(stored_gradient(probes, task.features, subject.examples.members))
        del task  # Before the next layer's matrix is made.
        context.progress.advance()
    tables = {
        "probe_fits": pd.concat(fits, ignore_index=True),
        "probe_features": pd.DataFrame(features),
        "probe_layers": _choose_layers(pd.DataFrame(trials)),
        "probe_channels": pd.DataFrame(channels),
    }
    return tables, dense, float(np.max(gradients))


def _trial_rows(config: ProbeConfig, subject: Subject, matrix: Matrix, layer: int) -> Iterator[Row]:
    """The scores of a layer's probes on each validation split of the training rows."""
    for split, labels in subject.partition.trials:
        task = replace(_task(config, subject, matrix, labels), split=split)
        for label, sweep in zip(labels, sweep_labels(task, Plan(config.ks)), strict=True):
            place = {"number": label, "label": subject.examples.names[label], "layer": layer}
            for probe in sweep.results:
                yield place | {"validation_f1": probe.metrics.f1, "auc": probe.metrics.roc_auc}


def _choose_layers(trials: pd.DataFrame) -> pd.DataFrame:
    """Each label's layer has the highest mean F1, then ROC-AUC, and then is the earliest."""
    means = trials.groupby(["layer", "number", "label"], as_index=False).mean()
    ranked = means.sort_values(["validation_f1", "auc", "layer"], ascending=[False, False, True])
    means["chosen"] = ~ranked["label"].duplicated()
    return means.drop(columns=["number", "auc"])


def _channel_rows(task: Task, subject: Subject, layer: int) -> Iterator[Row]:
    """A dense probe on what each of a frontier's channels keeps, and on the whole state."""
    channels = {x: keep for x, keep in subject.space.channels.items() if x.layer == layer}
    if channels:
        channels = {Channel(layer, "full", task.features.shape[1], 0): torch.clone} | channels
    for channel, keep in channels.items():
        for probe in dense_probes(replace(task, features=keep(task.features))):
            label = subject.examples.names[probe.classes.positive_label]
            scores = {"f1": probe.metrics.f1, "roc_auc": probe.metrics.roc_auc}
            yield {"label": label} | channel._asdict() | scores


def _repeated_splits(
    config: ProbeConfig, subject: Subject, layers: pd.DataFrame, context: Context
) -> Iterator[Row]:
    """Selection and fitting again on other splits, at each label's chosen layer."""
    names, members = subject.examples.names, subject.examples.members
    splits = [
        subject.partition.split_again(config.test_fraction, config.seed + SPLIT_SEEDS * (n + 1))
        for n in range(config.n_splits)
    ]
    by_layer = layers[layers["chosen"]].groupby("layer")["label"] if splits else []
    context.progress.stage("Repeating on other splits", len(by_layer) * len(splits))
    for layer, wanted in by_layer:
        matrix = subject.space.released(subject.pooled(layer), layer)
        labels = torch.tensor(list(map(names.index, wanted)))
        for repeat, split in enumerate(splits):
            if present := labels[on_both_sides(members[labels], split)].tolist():
                task = replace(_task(config, subject, matrix, present), split=split)
                for label, sweep in zip(present, sweep_labels(task, Plan(config.ks)), strict=True):
                    place = {"label": names[label], "layer": layer, "repeat": repeat}
                    for probe in sweep.results:
                        chosen = probe.selected_features.tolist()
                        yield place | {"k": probe.k, "f1": probe.metrics.f1, "features": chosen}
            context.progress.advance()


def _describe(subject: Subject, test_fraction: float) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """What became of the rows, as tables and as notes."""
    examples, split = subject.examples, subject.partition.split
    lines = torch.tensor(examples.lines)[examples.text_of]
    account = {
        "rows_read": examples.rows_read,
        "rows_skipped": examples.rows_read - len(set(examples.lines)),
        "rows_truncated": examples.truncated,
        "rows_duplicate": len(examples.identical) - len(examples.identical.unique()),
        **dict(zip(("text_column", "label_column", "group_column"), examples.columns, strict=True)),
        "train_lines": lines[split.train].unique().tolist(),
        "test_lines": lines[split.test].unique().tolist(),
        "unit": examples.unit,
    }
    classes = {
        "label": examples.names,
        "n_train": examples.members[:, split.train].sum(1).tolist(),
        "n_test": examples.members[:, split.test].sum(1).tolist(),
    }
    notes = subject.settings.notes + examples.notes + subject.partition.notes
    for label, n_train, n_test in zip(*classes.values(), strict=True):
        share = n_test / math.ceil(test_fraction * (n_train + n_test))
        if n_train and n_test and not 0.5 <= share <= 2:
            notes.append(
                f"Large groups left class {label!r} {n_train} training and {n_test} test rows."
            )
    tables = {"probe_data": pd.DataFrame([account]), "probe_classes": pd.DataFrame(classes)}
    return tables | {"probe_alignment": examples.alignment}, notes
