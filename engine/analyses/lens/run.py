"""A lens run: corpus -> hidden states -> translators -> the held-out report."""

import math
from pathlib import Path

import pandas as pd
import torch

from engine.activations.shards import Shards
from engine.activations.windows import Part, Windows, cut_windows
from engine.analyses.lens import toy
from engine.analyses.lens.api import fit_tuned_lens
from engine.analyses.lens.assess import HeldOut, LensReport, assess
from engine.analyses.lens.checkpoint import read_checkpoint, unembed_hash
from engine.analyses.lens.config import LensConfig
from engine.analyses.lens.fit import fit_translators
from engine.analyses.lens.states import residual_shards
from engine.core.cache import content_key
from engine.core.errors import InputError
from engine.core.outcome import Context, Origin, Outcome
from engine.model.model import Model
from engine.paths import TOY
from engine.text.corpus import Corpus, read_corpus

VALIDATION_TOKENS = 1024
HELD_OUT_PER_DOCUMENT = 256
MOST_TOY_EXAMPLES = 2**18


@torch.no_grad()
def run_lens(config: LensConfig, context: Context) -> Outcome:
    if config.model == TOY:
        return _toy_run(config, context)
    context.progress.stage("Reading the text")
    corpus = read_corpus(config.corpus, config.part, config.text_column)
    context.progress.stage("Loading the model")
    model = context.model
    shape, head = model.shape(context.cache), model.head
    test, validation, train = split_corpus(config, model, corpus, shape.context)

    def shards(windows: Windows, reused: bool) -> Shards:
        return residual_shards(model, windows.tokens[:, :-1], context.cache, reused)

    n_train, curve = train.tokens[:, :-1].numel(), []
    if config.checkpoint:
        lens, notes = read_checkpoint(Path(config.checkpoint), model, shape.n_layers)
    else:
        states = torch.cat(list(shards(validation, reused=False)), dim=1)
        training = shards(train, reused=config.epochs > 0)
        fit = fit_translators(
            training, n_train, states, head, config.epochs, config.seed, context.progress
        )
        lens, curve, notes = fit.translators, fit.curve, []
    held_out = HeldOut(
        shards(test, reused=False),
        documents=test.documents.repeat_interleave(test.tokens.shape[1] - 1),
        targets=test.tokens[:, 1:].flatten(),
        output=model.logits(model.with_bos(test.tokens[:1, :-1][:, :128]))[0, 1:],
    )
    numbers = range(-1, shape.n_layers)
    report = assess(lens, curve, held_out, head, numbers, config.seed, context.progress)
    made_for = {
        "signature": model.signature,
        "unembed_hash": torch.tensor(list(bytes.fromhex(unembed_hash(model))), dtype=torch.uint8),
    }
    return Outcome(
        model.origin(corpus.name, content_key(corpus.documents)),
        _tables(report, n_train, held_out.documents),
        report.checks,
        corpus.notes + notes,
        {"lens": vars(lens) | made_for},
    )


def split_corpus(config: LensConfig, model: Model, corpus: Corpus, context: int) -> list[Windows]:
    """Held-out, validation and training windows, each with one more token as its last target."""
    window = min(config.window, context - 1)
    sizes = (config.eval_tokens, min(VALIDATION_TOKENS, config.eval_tokens), config.train_tokens)
    counts = [math.ceil(size / window) for size in sizes]
    if config.checkpoint:
        counts[1:] = [0, 0]
    per_document = max(1, min(round(HELD_OUT_PER_DOCUMENT / window), counts[0] // 8))
    parts = [Part(count, per_document) for count in counts[:2]]
    setting = "train_tokens and eval_tokens"
    return cut_windows(model, corpus, window + 1, parts, counts[2], config.seed, setting)


def _toy_run(config: LensConfig, context: Context) -> Outcome:
    if config.checkpoint:
        raise InputError("A checkpoint needs the language model that it was made for.", "model")
    context.progress.stage("Training the toy classifier")
    generator = torch.Generator().manual_seed(config.seed)
    model = toy.trained_classifier(generator)
    n_train = min(config.train_tokens, MOST_TOY_EXAMPLES)
    test, classes = toy.examples(min(config.eval_tokens, MOST_TOY_EXAMPLES // 16), generator)
    train, _ = toy.examples(n_train, generator)
    report = fit_tuned_lens(
        model.states(train),
        model.states(test),
        model.head,
        targets=classes,
        output=model(test),
        epochs=config.epochs,
        seed=config.seed,
        progress=context.progress,
    )
    weights = content_key(*(part for layer in model.layers for part in layer))
    accuracy = (model(test).argmax(1) == classes).float().mean()
    return Outcome(
        Origin(TOY, weights, "cpu", "float32", "XOR quadrants and rings", content_key(train, test)),
        _tables(report, n_train, torch.arange(len(test))),
        report.checks,
        [f"The classifier is right on {accuracy:.1%} of held-out examples (its tokens)."],
        {"lens": vars(report.translators)},
    )


def _tables(report: LensReport, n_train: int, documents: torch.Tensor) -> dict[str, pd.DataFrame]:
    sizes = {
        "train_tokens": n_train,
        "eval_tokens": len(documents),
        "eval_documents": len(documents.unique()),
    }
    return {
        "lens_layers": report.layers,
        "lens_means": report.means,
        "lens_curve": report.curve,
        "lens_data": pd.DataFrame([sizes]),
    }
