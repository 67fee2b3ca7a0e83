"""A closer look at one stored probe's neurons: their histograms, top texts and ablation."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from jaxtyping import Bool
from torch import Tensor

from engine.analyses.probes.ablation import Ablation
from engine.analyses.probes.config import NeuronsConfig, ProbeConfig
from engine.analyses.probes.inputs.examples import Examples
from engine.analyses.probes.inputs.matrix import Matrix
from engine.analyses.probes.inputs.subject import Subject, open_subject
from engine.analyses.probes.rows import Row
from engine.analyses.probes.stored import choose_fit
from engine.core.outcome import Check, Context, Outcome

SHOWN_NEURONS = 16
TOP_TEXTS = 6
BINS = 30
MOST_CLASSES = 6  # Past this, the other classes are shown as one.
BEFORE, AFTER = 24, 12


@torch.no_grad()
def run_neurons(config: NeuronsConfig, context: Context) -> Outcome:
    parent = context.parents["probe"]
    fit = choose_fit(parent, config.label, config.layer, config.k)
    label, layer, features = fit["label"], int(fit["layer"]), fit["features"].tolist()
    probed = ProbeConfig(**parent.manifest["config"] | {"layers": (layer,)})
    subject = open_subject(probed, replace(context, parents=parent.parents()))
    parent.require_same_data(subject.origin, "probe")
    classes, shown = _classes(subject.examples, label), features[:SHOWN_NEURONS]
    values = subject.space.released(subject.pooled(layer), layer)[:, shown]
    summary = {"label": label, "site": subject.space.name, "layer": layer, "features": features}
    tables = {
        "neuron_data": pd.DataFrame([summary]),
        "neuron_histograms": pd.concat(_histograms(values, shown, classes, subject)),
    }
    checks: list[Check] = []
    notes = []
    if subject.model:
        ablation = Ablation(subject, layer, config.eval_tokens, config.seed)
        context.progress.stage("Finding the top texts")
        texts = _top_texts(values, shown, classes, subject.examples, ablation)
        tables["neuron_texts"] = pd.DataFrame(texts)
        tables["neuron_ablations"], checks = ablation.compare(
            torch.tensor(features), classes, config.n_random, context.progress
        )
    else:
        notes.append("A matrix comes without its model, so there are no texts and no ablation.")
    return Outcome(subject.origin, tables, checks, notes)


def _classes(examples: Examples, label: str) -> dict[str, Bool[Tensor, " example"]]:
    """The members of each class to show, with the probed label first."""
    members = dict(zip(examples.names, examples.members, strict=True))
    if len(members) <= MOST_CLASSES and (examples.members.sum(0) == 1).all():
        return {label: members[label]} | members
    return {label: members[label], f"not {label}": ~members[label]}


def _histograms(
    values: Matrix, features: list[int], classes: dict[str, Tensor], subject: Subject
) -> Iterator[pd.DataFrame]:
    test = subject.partition.split.test
    for feature, column in zip(features, values[test].T.double().numpy(), strict=True):
        edges = np.histogram_bin_edges(column, BINS)
        for name, members in classes.items():
            counts, _ = np.histogram(column[members[test].numpy()], edges)
            bins = pd.DataFrame({"low": edges[:-1], "high": edges[1:], "examples": counts})
            yield bins.assign(feature=feature, label=name)


def _top_texts(
    values: Matrix,
    features: list[int],
    classes: dict[str, Tensor],
    examples: Examples,
    ablation: Ablation,
) -> Iterator[Row]:
    """The examples with the highest values, one per text, with each token's own activation."""
    places, tokens = ablation.places, ablation.tokens
    best = []
    for column in values.T:
        order = column.argsort(descending=True, stable=True).numpy()
        _, firsts = np.unique(places[order, 0].numpy(), return_index=True)
        best.append(order[np.sort(firsts)[:TOP_TEXTS]].tolist())
    wanted = sorted({int(places[n, 0]) for some in best for n in some})
    by_token = {n: x[:, features] for n, x in ablation.token_values(wanted)}
    for column, (feature, some) in enumerate(zip(features, best, strict=True)):
        for rank, example in enumerate(some, 1):
            sequence, start, end = places[example].tolist()
            start, end = start - tokens.first, end - tokens.first  # Among the text's own tokens.
            own, ids = by_token[sequence][:, column], tokens.sequences[sequence][tokens.first :]
            peak = start + int(own[start:end].argmax())
            window = slice(max(0, peak - BEFORE), peak + AFTER + 1)
            yield {
                "feature": feature,
                "rank": rank,
                "label": next(name for name, members in classes.items() if members[example]),
                "line": examples.lines[examples.text_of[example]],
                "value": float(values[example, column]),
                "tokens": list(map(ablation.model.token_label, ids[window].tolist())),
                "activations": own[window].tolist(),
            }
