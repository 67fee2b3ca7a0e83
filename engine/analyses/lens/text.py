"""A lens run's held-out, validation and training text."""

import math

from engine.activations.split import Layout, Size, Split, fit_window, split_corpus
from engine.activations.windows import Part
from engine.analyses.lens.config import LensConfig
from engine.core.sizing import Sizing
from engine.model.model import Model
from engine.text.corpus import Corpus

VALIDATION_TOKENS = 1024
HELD_OUT_PER_DOCUMENT = 256
FEWEST_TRAIN_TOKENS = 2048
FEWEST_EVAL_TOKENS = 512


def lens_text(sizing: Sizing[LensConfig], model: Model, corpus: Corpus, context: int) -> Split:
    """The split, whose held-out parts are for the report and for validation."""
    fit_window(sizing, corpus, context)
    evaluation = Size("eval_tokens", FEWEST_EVAL_TOKENS, in_tokens=True)
    training = Size("train_tokens", FEWEST_TRAIN_TOKENS, in_tokens=True)
    return split_corpus(sizing, model, corpus, Layout([evaluation], training, _parts))


def _parts(config: LensConfig, _n_documents: int) -> tuple[list[Part], int]:
    n_evaluation = math.ceil(config.eval_tokens / config.window)
    n_validation = math.ceil(min(VALIDATION_TOKENS, config.eval_tokens) / config.window)
    n_training = math.ceil(config.train_tokens / config.window)
    if config.checkpoint:
        n_validation = n_training = 0
    most = max(1, min(round(HELD_OUT_PER_DOCUMENT / config.window), n_evaluation // 8))
    return [Part(n_evaluation, most), Part(n_validation, most)], n_training
