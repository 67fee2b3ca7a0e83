"""What the real model predicts when its MLPs are replaced, or features' writes are taken out."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from engine.activations.batch import Batch
from engine.activations.windows import Windows
from engine.analyses.transcoder.clt import Transcoder
from engine.analyses.transcoder.scores import Firings
from engine.analyses.transcoder.sparse import Code, written
from engine.core.progress import Progress
from engine.model.edits import Edit, Start, last_states
from engine.model.model import Model
from engine.numerics.divergence import Comparison, token_losses
from engine.numerics.intervals import mean_and_interval

BATCH_TOKENS = 512
CHECKED_FEATURES = 32
CHECKED_FIRINGS = 8
Chosen = Bool[Tensor, "layer feature"]
LastStates = Float[Tensor, "token width"]


def feature_groups(features: pd.DataFrame, seed: int) -> dict[tuple[str, bool], Chosen]:
    """The groups of features to ablate, by name and by whether the group is a whole class.

    Beside each class there are equally many scaffold, backbone and random measured features.
    """
    classes = {name: features.index[features["class"] == name] for name in ("scaffold", "backbone")}
    size = min(map(len, classes.values()))
    pools = classes | {"random": classes["scaffold"].union(classes["backbone"])}
    members = {(name, True): rows for name, rows in classes.items()}
    members |= {
        (name, False): rows.to_series().sample(size, random_state=seed)
        for name, rows in pools.items()
    }
    shape = (features["layer"].nunique(), -1)
    return {
        key: torch.tensor(features.index.isin(rows)).view(shape)
        for key, rows in members.items()
        if len(rows)
    }


def intervention_tables(
    model: Model,
    clt: Transcoder,
    text: Windows,
    mean: Float[Tensor, "layer width"],
    groups: dict[tuple[str, bool], Chosen],
    seed: int,
    progress: Progress,
) -> tuple[pd.DataFrame, pd.DataFrame, float]:
    """The replacements, the ablations of groups, and the intact model's loss."""
    layers = [*range(clt.n_layers), None]
    replacements = [{"layer": n, "replacement": by} for n in layers for by in ("clt", "mean")]
    batches = text.split(BATCH_TOKENS)
    progress.stage("Replacing MLPs and ablating", len(batches) * (len(replacements) + len(groups)))
    found, intact, fired = [], [], torch.zeros(len(groups))
    for windows in batches:
        batch = Batch.of(model, windows.inputs)
        states = model.read(batch.ids, "resid_post", range(-1, clt.n_layers))
        compare = Comparison(model.head, batch.select(states[-1]), windows.targets)
        codes = clt.codes(batch.read(model, [(clt.reads, n) for n in range(clt.n_layers)]))
        results = []
        for last in _replaced(model, clt, batch, states, codes, mean.to(states[0])):
            results.append(compare(last))
            progress.advance()
        for n, chosen in enumerate(groups.values()):
            chosen = chosen.to(model.device)
            kept = [code.only(chosen[layer, code.features]) for layer, code in enumerate(codes)]
            fired[n] += sum(len(code.values) for code in kept)
            results.append(compare(_without(model, clt, batch, kept)))
            progress.advance()
        found.append(torch.stack(results))
        intact.append(compare(batch.select(states[-1]))[0])
    results_by_window = torch.cat(found, dim=2)
    costs = pd.DataFrame(
        mean_and_interval(results_by_window[:, 1], text.documents, seed).T.numpy(),
        columns=["kl", "kl_low", "kl_high"],
    ).assign(loss=results_by_window[:, 0].mean(1).numpy())
    ablations = pd.DataFrame(
        {"ablated": name, "whole": whole, "features": int(chosen.sum()), "active": float(count)}
        for ((name, whole), chosen), count in zip(
            groups.items(), fired / text.targets.numel(), strict=True
        )
    )
    return (
        pd.DataFrame(replacements).astype({"layer": "Int32"}).join(costs),
        ablations.join(costs[len(replacements) :].reset_index(drop=True)),
        float(torch.cat(intact).mean()),
    )


def _edited(
    model: Model, batch: Batch, edits: list[Edit], start: Start | None = None
) -> LastStates:
    return batch.select(last_states(model, batch.ids, edits, start))


def _replaced(
    model: Model,
    clt: Transcoder,
    batch: Batch,
    block_inputs: list[Tensor],
    codes: list[Code],
    mean: Float[Tensor, "layer width"],
) -> Iterator[LastStates]:
    """The last states with each MLP replaced alone, and then with all: by the CLT, by the mean."""

    def replacing(layer: int, outputs: Tensor) -> Edit:
        return batch.edit("mlp_out", layer, lambda _: outputs[layer])

    rebuilt = clt.decode(codes)
    for layer in range(clt.n_layers):
        start = Start(layer - 1, block_inputs[layer])
        for outputs in (rebuilt, mean):
            yield _edited(model, batch, [replacing(layer, outputs)], start)
    yield _all_replaced(model, clt, batch)
    yield _edited(model, batch, [replacing(layer, mean) for layer in range(clt.n_layers)])


def _all_replaced(model: Model, clt: Transcoder, batch: Batch) -> LastStates:
    """The last states with every MLP replaced, so that later features read the earlier errors."""
    codes: list[Code] = []

    def encode(layer: int, inputs: Tensor) -> None:
        codes.append(clt.encode(inputs, layer))

    def decode(layer: int, _: Tensor) -> Tensor:
        return written(codes, clt.decoders, layer) + clt.decoder_bias[layer]

    edits = [batch.edit(clt.reads, n, partial(encode, n)) for n in range(clt.n_layers)]
    edits += [batch.edit("mlp_out", n, partial(decode, n)) for n in range(clt.n_layers)]
    return _edited(model, batch, edits)


def _without(model: Model, clt: Transcoder, batch: Batch, codes: list[Code]) -> LastStates:
    """The last states with the codes' writes subtracted from the real MLPs' outputs."""
    edits = [_subtracting(batch, layer, write) for layer, write in enumerate(clt.writes(codes))]
    return _edited(model, batch, edits)


def _subtracting(batch: Batch, layer: int, write: Float[Tensor, "token width"]) -> Edit:
    return batch.edit("mlp_out", layer, lambda outputs: outputs - write)


def single_ablations(
    model: Model,
    clt: Transcoder,
    windows: Windows,
    firings: list[Firings],
    features: pd.DataFrame,
    seed: int,
    progress: Progress,
) -> pd.DataFrame:
    """For a sample of measured features, the real mean |change in loss| of removing one firing.

    A feature's firings are ranked by their first-order effect and cut into equal strata, and one is
    drawn from each. That estimates the mean over all of them, without bias.
    """
    measured = features[features["class"].isin(["scaffold", "backbone"])]
    sample = measured.sample(min(CHECKED_FEATURES, len(measured)), random_state=seed).sort_index()
    generator, length = torch.Generator().manual_seed(seed), windows.inputs.shape[1]
    progress.stage("Checking scores against ablations", len(sample))
    rows: list[dict[str, Any]] = []
    for layer, feature, score in sample[["layer", "feature", "score"]].itertuples(index=False):
        fired = firings[layer]
        own = torch.where(fired.code.features == feature)[0]
        ranked = own[fired.effects[own].abs().argsort(stable=True)]
        strata = torch.arange(CHECKED_FIRINGS) + torch.rand(CHECKED_FIRINGS, generator=generator)
        ranks = (strata.double() * len(ranked) / CHECKED_FIRINGS).long().clamp(max=len(ranked) - 1)
        drawn = fired.code.only(ranked[ranks])
        text, places = windows[drawn.tokens // length], drawn.tokens % length
        batch = Batch.of(model, text.inputs)
        scale = torch.zeros(len(text), length, 1)
        scale[range(len(text)), places, 0] = drawn.values
        edits = [
            _subtracting(batch, layer + target, scale.flatten(0, 1).to(row) * row)
            for target, row in enumerate(clt.decoders[layer][feature])
        ]
        before, intact = model.read(batch.ids, "resid_post", [layer - 1, clt.n_layers - 1])
        later = torch.arange(length) >= places[:, None]  # Earlier predictions cannot change.
        losses = [
            token_losses(model.head, last[later.flatten()], text.targets[later]).cpu().double()
            for last in (
                _edited(model, batch, edits, Start(layer - 1, before)),
                batch.select(intact),
            )
        ]
        changes = torch.where(later)[0].bincount(losses[0] - losses[1])
        real = float(changes.abs().mean())
        rows.append({"layer": layer, "feature": feature, "score": score, "ablation": real})
        progress.advance()
    return pd.DataFrame(rows, columns=["layer", "feature", "score", "ablation"])
