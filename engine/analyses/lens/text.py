"""A lens run's held-out, validation and training text."""

from engine.activations.split import Split, fit_window, split_corpus, token_layout
from engine.analyses.lens.config import LensConfig
from engine.core.sizing import Sizing
from engine.model.model import Model
from engine.text.corpus import Corpus

VALIDATION_TOKENS = 1024
HELD_OUT_PER_DOCUMENT = 256


def lens_text(sizing: Sizing[LensConfig], model: Model, corpus: Corpus, context: int) -> Split:
    """The split, whose held-out parts are for the report and for validation."""
    fit_window(sizing, corpus, context)
    layout = token_layout(VALIDATION_TOKENS, HELD_OUT_PER_DOCUMENT)
    return split_corpus(sizing, model, corpus, layout)
