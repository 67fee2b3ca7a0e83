"""A probe run: labelled text -> pooled activations -> a sweep per layer and class -> tables."""

import math
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import pandas as pd
import torch

from engine.cache import content_key
from engine.config import resolve_layers
from engine.errors import InputError
from engine.limits import require_memory
from engine.model.model import Shape, open_model
from engine.outcome import Context, Outcome
from engine.probes.activations import Activations, Tokens, tokenize
from engine.probes.checks import probe_checks
from engine.probes.config import ProbeConfig
from engine.probes.results import FitSettings
from engine.probes.rows import feature_rows, fit_rows
from engine.probes.study import Study, plan_study
from engine.probes.sweep import Plan, Task, sweep_labels
from engine.text.labelled import Labelled, labelled_rows, open_table
from engine.text.tables import listing

BYTES_PER_VALUE = 4 + 4 + 8  # A layer's matrix, its rows in text order, and the float64 design.


def run(config: ProbeConfig, context: Context) -> Outcome:
    context.progress.stage("Reading the text")
    columns = (config.text_column, config.label_column, config.group_column)
    data = labelled_rows(open_table(config.data, config.part, *columns), *columns)

    context.progress.stage("Loading the model")
    model = open_model(config.model, config.revision, config)
    shape = model.shape(context.cache)
    widths = _widths(config, shape)
    require_memory(BYTES_PER_VALUE * len(data.texts) * max(widths.values()), "Use fewer rows.")
    limit = min(config.max_tokens, shape.context - config.bos)
    tokens = tokenize(model, data.texts, limit, config.bos, context.cache)
    if empty := [data.lines[row] for row in torch.where(tokens.full_lengths == 0)[0]]:
        raise InputError(f"The text on line {listing(empty)} gives this model no tokens.")
    study = plan_study(config, data, tokens.of_text)

    activations = Activations(model, tokens, config.site, config.pool, widths, context)
    activations.extract()
    settings = FitSettings(**config.model_dump(include=set(FitSettings.model_fields)))
    tables = _sweep_layers(config, settings, study, tokens, activations, list(widths), context)
    described, notes = _describe(data, tokens, limit, study, config.test_fraction)
    data_hash = content_key(data.texts, data.labels, data.groups)
    return Outcome(
        model.origin(
            Path(config.data).name if Path(config.data).is_absolute() else config.data, data_hash
        ),
        tables | described,
        probe_checks(
            tables["probe_fits"],
            study.split,
            tokens.of_text,
            study.groups,
            settings.gradient_tolerance,
        ),
        notes,
    )


def _widths(config: ProbeConfig, shape: Shape) -> dict[int, int]:
    layers = resolve_layers(config.layers, shape.n_layers, embed=config.site == "resid_post")
    widths = {layer: shape.widths[config.site][max(layer, 0)] for layer in layers}
    if missing := [layer for layer, width in widths.items() if not width]:
        raise InputError(f"This model has no {config.site} at layer {listing(missing)}.", "site")
    if config.ks[-1] > min(widths.values()):
        raise InputError(
            f"k = {config.ks[-1]} is more than the {min(widths.values())} coordinates of "
            f"{config.site} in this model.",
            "ks",
        )
    return widths


def _sweep_layers(
    config: ProbeConfig,
    settings: FitSettings,
    study: Study,
    tokens: Tokens,
    activations: Activations,
    layers: list[int],
    context: Context,
) -> dict[str, pd.DataFrame]:
    plan = Plan(config.ks, config.n_random_subsets, config.n_label_shuffles, config.dense)
    sizes = {"n_train": len(study.split.train), "n_test": len(study.split.test)}
    fits, features, choices = [], [], []
    context.progress.stage("Fitting probes and controls", len(layers))
    for layer in layers:
        task = Task(activations.layer(layer)[tokens.of_text], study.classes, study.split, settings)
        trials = sweep_labels(replace(task, split=study.validation), study.positives, Plan(plan.ks))
        for label, sweep in sweep_labels(task, study.positives, plan).items():
            place = {"label": study.names[label], "layer": layer}
            fits.append(pd.DataFrame(fit_rows(sweep)).assign(**place, **sizes, site=config.site))
            features += [place | row for row in feature_rows(sweep)]
            scores = [probe.metrics for probe in trials[label].results]
            f1, auc = fmean(s.f1 for s in scores), fmean(s.roc_auc for s in scores)
            choices.append(place | {"validation_f1": f1, "auc": auc})
        del task  # Before the next layer's matrix is made.
        context.progress.advance()
    ranked = pd.DataFrame(choices).sort_values(
        ["validation_f1", "auc", "layer"], ascending=[False, False, True]
    )
    chosen = ranked.assign(chosen=~ranked["label"].duplicated()).drop(columns="auc").sort_index()
    return {
        "probe_fits": pd.concat(fits, ignore_index=True),
        "probe_features": pd.DataFrame(features),
        "probe_layers": chosen,
    }


def _describe(
    data: Labelled, tokens: Tokens, limit: int, study: Study, test_fraction: float
) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """What became of the rows, as tables and as notes."""
    train, test, lines = study.split.train, study.split.test, torch.tensor(data.lines)
    account = {
        "rows_read": data.rows_read,
        "rows_skipped": data.rows_read - len(data.texts),
        "rows_truncated": int((tokens.full_lengths > limit).sum()),
        "rows_duplicate": len(data.texts) - len(tokens.sequences),
        **dict(zip(("text_column", "label_column", "group_column"), data.columns, strict=True)),
        "train_lines": sorted(lines[train].tolist()),
        "test_lines": sorted(lines[test].tolist()),
    }
    classes = {
        "label": study.names,
        "n_train": study.classes[train].bincount().tolist(),
        "n_test": study.classes[test].bincount().tolist(),
    }
    notes = list(data.notes)
    if account["rows_truncated"]:
        notes.append(f"Cut {account['rows_truncated']} text(s) to their first {limit} tokens.")
    for label, n_train, n_test in zip(*classes.values(), strict=True):
        if not 0.5 <= n_test / math.ceil(test_fraction * (n_train + n_test)) <= 2:
            notes.append(
                f"Large groups left class {label!r} {n_train} training and {n_test} test rows."
            )
    if study.validation.test is train:
        notes.append("A class is too small for a validation split: training F1 chose the layer.")
    return {"probe_data": pd.DataFrame([account]), "probe_classes": pd.DataFrame(classes)}, notes
