"""A lens run: corpus -> hidden states -> translators -> the held-out report."""

from functools import partial
from pathlib import Path

import pandas as pd
import torch

from engine.activations.batch import Batch
from engine.activations.shards import Shards
from engine.activations.windows import Windows
from engine.analyses.lens import toy
from engine.analyses.lens.api import fit_tuned_lens
from engine.analyses.lens.assess import CHECKED_TOKENS, ROUNDING, HeldOut, LensReport, assess
from engine.analyses.lens.checkpoint import read_checkpoint, unembed_hash
from engine.analyses.lens.config import LensConfig
from engine.analyses.lens.fit import fit_translators
from engine.analyses.lens.states import residual_shards
from engine.analyses.lens.text import lens_text
from engine.core.cache import content_key
from engine.core.errors import InputError
from engine.core.outcome import Context, Origin, Outcome
from engine.core.sizing import Sizing
from engine.model.edits import own_logits
from engine.paths import TOY
from engine.text.corpus import corpus_of

MOST_TOY_EXAMPLES = 2**18


@torch.no_grad()
def run_lens(config: LensConfig, context: Context) -> Outcome:
    if config.model == TOY:
        return _toy_run(config, context)
    context.progress.stage("Reading the text")
    corpus = corpus_of(config)
    context.progress.stage("Loading the model")
    model = context.model
    shape, head = model.shape(context.cache), model.head
    sizing = Sizing(config)
    text = lens_text(sizing, model, corpus, shape.context)
    test, validation = text.held_out

    def shards(windows: Windows, reused: bool) -> Shards:
        return residual_shards(model, windows.inputs, context.cache, reused)

    n_train = text.training.inputs.numel()
    curve: list[dict] = []
    if config.checkpoint:
        lens, notes = read_checkpoint(Path(config.checkpoint), model, shape.n_layers)
    else:
        states = torch.cat(list(shards(validation, reused=False)), dim=1)
        training = shards(text.training, reused=config.epochs > 0)
        fit = fit_translators(
            training, n_train, states, head, config.epochs, config.seed, context.progress
        )
        lens, curve = fit.translators, fit.curve
        notes = []
    first = Batch.of(model, test.inputs[:1, :CHECKED_TOKENS])
    held_out = HeldOut(
        shards(test, reused=False),
        documents=test.documents.repeat_interleave(test.inputs.shape[1]),
        targets=test.targets.flatten(),
        output=first.select(model.logits(first.ids)),
        own_head=partial(own_logits, model),
        rounding=ROUNDING[model.dtype],
    )
    numbers = range(-1, shape.n_layers)
    report = assess(lens, curve, held_out, head, numbers, config.seed, context.progress)
    made_for = {
        "signature": model.signature,
        "unembed_hash": torch.tensor(list(bytes.fromhex(unembed_hash(model))), dtype=torch.uint8),
    }
    return Outcome(
        text.origin,
        _tables(report, n_train, held_out.documents),
        report.checks,
        text.notes + sizing.notes + notes,
        {"lens": lens.tensors() | made_for},
        sizing.settled,
    )


def _toy_run(config: LensConfig, context: Context) -> Outcome:
    if config.checkpoint:
        raise InputError("A checkpoint needs the language model that it was made for.", "model")
    sizing = Sizing(config)
    sizing.at_most("train_tokens", MOST_TOY_EXAMPLES, "the toy classifier needs no more")
    sizing.at_most("eval_tokens", MOST_TOY_EXAMPLES // 16, "the toy classifier needs no more")
    config = sizing.config
    context.progress.stage("Training the toy classifier")
    generator = torch.Generator().manual_seed(config.seed)
    model = toy.trained_classifier(generator)
    test, classes = toy.examples(config.eval_tokens, generator)
    train, _ = toy.examples(config.train_tokens, generator)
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
        _tables(report, config.train_tokens, torch.arange(len(test))),
        report.checks,
        [
            f"The classifier is right on {accuracy:.1%} of held-out examples (its tokens).",
            *sizing.notes,
        ],
        {"lens": report.translators.tensors()},
        sizing.settled,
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
