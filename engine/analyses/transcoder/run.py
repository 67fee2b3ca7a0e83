"""A transcoder run: corpus -> training or import -> quality, classes and support codes."""

import math
from dataclasses import astuple
from functools import partial
from pathlib import Path

import pandas as pd
import torch

from engine.activations.shards import Shards
from engine.activations.split import Split
from engine.activations.windows import Windows
from engine.analyses.transcoder import codes, interventions
from engine.analyses.transcoder.checks import clt_checks
from engine.analyses.transcoder.clt import SquaredError, Transcoder
from engine.analyses.transcoder.config import CltConfig
from engine.analyses.transcoder.exchange import read_checkpoint
from engine.analyses.transcoder.portraits import portrait_tables
from engine.analyses.transcoder.scores import Firings, feature_table, firings_of
from engine.analyses.transcoder.states import mlp_gradients, mlp_states
from engine.analyses.transcoder.text import clt_text, fit_features
from engine.analyses.transcoder.train import Checkpoints, Recipe, train_transcoder
from engine.core.cache import content_key
from engine.core.fields import resolve_layers
from engine.core.limits import require_memory
from engine.core.outcome import Context, Outcome
from engine.core.sizing import Sizing
from engine.model.frozen import why_untraceable
from engine.model.model import Model
from engine.text.corpus import corpus_of

SCORING_TOKENS = 1024
BYTES_PER_FIRING = 80
CACHE_SHARE = 0.6  # Of the cache's cap, for activations. The rest is for checkpoints.


@torch.no_grad()
def run_clt(config: CltConfig, context: Context) -> Outcome:
    context.progress.stage("Reading the text")
    corpus = corpus_of(config)
    context.progress.stage("Loading the model")
    model = context.model
    model.require_head()
    shape = model.shape(context.cache)
    [code_layer] = resolve_layers([config.code_layer], shape.n_layers, False, "code_layer")
    sizing = Sizing(config)
    text = clt_text(sizing, model, corpus, shape)
    if config.checkpoint:
        clt, notes = read_checkpoint(Path(config.checkpoint), model, shape)
        clt = clt.to(model.device)
        curve = pd.DataFrame()
    else:
        fit_features(sizing, shape)
        notes = []
        if untraceable := why_untraceable(model, "mlp_in"):
            context.progress.warn(untraceable)
            notes.append(untraceable)
        clt, curve = train(sizing.config, model, text, context)
    config = sizing.config
    tables = _assess(config, model, clt, text, code_layer, context) | {"clt_curve": curve}
    return Outcome(
        text.origin,
        tables,
        clt_checks(tables, None if config.checkpoint else config.active),
        text.notes + sizing.notes + notes,
        {"clt": clt.tensors() | {"signature": model.signature}},
        sizing.settled,
    )


def train(
    config: CltConfig, model: Model, text: Split, context: Context
) -> tuple[Transcoder, pd.DataFrame]:
    cache = context.cache
    shape = model.shape(cache)
    tokens = text.training.inputs
    _, validation = text.held_out
    read = partial(mlp_states, model, reads="mlp_in")
    n_cached = CACHE_SHARE * cache.room() / (4 * shape.n_layers * shape.d_model)
    shards = Shards(model, tokens, read, "mlp states", cache, n_cached, compact=True)
    recipe = Recipe(config.features, config.active, config.epochs, config.seed)
    key = content_key("clt", model.key, tokens, validation.tokens, astuple(recipe))
    context.progress.stage("Reading a first sample")
    pairs = read(validation.inputs)
    return train_transcoder(shards, pairs, recipe, context.progress, Checkpoints(cache, key))


def _assess(
    config: CltConfig, model: Model, clt: Transcoder, text: Split, code_layer: int, context: Context
) -> dict[str, pd.DataFrame]:
    seed, progress = config.seed, context.progress
    held_out, _ = text.held_out
    tokens = held_out.inputs
    firings, error = _score(model, clt, held_out, context)
    features = feature_table(firings, clt.n_features, config.threshold, config.min_fires)
    tables = {"clt_features": features, "clt_layers": _layers(features, error, tokens.numel())}
    tables |= portrait_tables(model, clt, firings, tokens, progress)

    some = _spread(held_out, math.ceil(config.intervention_tokens / tokens.shape[1]))
    groups = interventions.feature_groups(features, seed)
    tables["clt_replacements"], tables["clt_ablations"], loss = interventions.intervention_tables(
        model, clt, some, error.mean, groups, seed, progress
    )
    tables["clt_score_checks"] = interventions.single_ablations(
        model, clt, held_out, firings, features, seed, progress
    )

    progress.stage("Comparing support codes")
    stack = [fired.code for fired in firings[: code_layer + 1]]
    found, medians = codes.code_tables(model, stack, held_out, config.n_positions, seed)
    key = content_key(model.key, clt.reads, *clt.encoders, clt.encoder_bias, clt.thresholds)
    prefixes = _spread(held_out, config.n_prefixes)
    tables |= found | codes.margin_tables(model, clt, prefixes, code_layer, medians, key, context)
    sizes = {
        "features": clt.n_features,
        "reads": clt.reads,
        "train_tokens": text.training.inputs.numel(),
        "eval_tokens": tokens.numel(),
        "eval_documents": len(held_out.documents.unique()),
        "intervention_tokens": some.inputs.numel(),
        "loss": loss,
        "code_layer": code_layer,
        "vocabulary": len(model.vocabulary),
    }
    return tables | {"clt_data": pd.DataFrame([sizes])}


def _score(
    model: Model, clt: Transcoder, text: Windows, context: Context
) -> tuple[list[Firings], SquaredError]:
    batches = text.split(SCORING_TOKENS)
    context.progress.stage("Scoring the features", len(batches))
    error = SquaredError()
    found: list[list[Firings]] = []
    for windows in batches:
        inputs, outputs, gradients = mlp_gradients(model, windows, clt.reads)
        fired = clt.codes(inputs)
        if not found:
            size = BYTES_PER_FIRING * len(batches) * sum(len(code.values) for code in fired)
            require_memory(size, "Lower eval_tokens: many features are active.", "eval_tokens")
        error.add(outputs, clt.decode(fired))
        found.append(firings_of(clt, fired, gradients))
        context.progress.advance()
    return [Firings.join(list(parts)) for parts in zip(*found, strict=True)], error


def _layers(features: pd.DataFrame, error: SquaredError, n_tokens: int) -> pd.DataFrame:
    table = features.groupby("layer", as_index=False).agg(
        active=("fire_count", lambda counts: counts.sum() / n_tokens),
        dead=("fire_count", lambda counts: (counts == 0).mean()),
    )
    return table.assign(nmse=error.normalised.numpy())


def _spread(text: Windows, count: int) -> Windows:
    """Evenly spaced windows, so that they come from as many documents as possible."""
    rows = torch.arange(count) * len(text.tokens) // max(1, count)
    return text[rows]
