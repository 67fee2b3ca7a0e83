"""A transcoder run's text, and the sizes that follow from it and from the model."""

import math

from jaxtyping import Int
from torch import Tensor

from engine.activations.split import Split, fit_window, split_corpus, token_layout
from engine.analyses.transcoder.config import TOKENS_PER_FEATURE, CltConfig
from engine.core.errors import InputError
from engine.core.sizing import Sizing
from engine.model.model import Model
from engine.model.sites import Shape
from engine.text.corpus import Corpus

VALIDATION_TOKENS = 2048
HELD_OUT_PER_DOCUMENT = 512
VALIDATION_SPREAD = 4  # Validation sets the thresholds, so it takes less from more documents.


def clt_text(sizing: Sizing[CltConfig], model: Model, corpus: Corpus, shape: Shape) -> Split:
    """The split, whose held-out parts are for the report and for validation."""
    fit_window(sizing, corpus, shape.context)
    fewest = _held_out_tokens_asked(sizing)
    if "eval_tokens" in sizing.automatic:
        sizing.at_least("eval_tokens", fewest, "the other settings ask for that much held-out text")
    layout = token_layout(VALIDATION_TOKENS, HELD_OUT_PER_DOCUMENT, VALIDATION_SPREAD, fewest)
    text = split_corpus(sizing, model, corpus, layout)

    tokens = text.held_out[0].tokens[:, :-1]
    n_prompts = _count_prompts(tokens, sizing.config.n_positions)
    sizing.at_most("intervention_tokens", tokens.numel(), "only that many tokens are held out")
    sizing.at_most("n_prefixes", len(tokens), "only that many windows are held out")
    sizing.at_most("n_positions", n_prompts, "the held-out text has only that many prompts")
    return text


def fit_features(sizing: Sizing[CltConfig], shape: Shape) -> None:
    """Fit `features` and `active` to the model, and to the training text if it fell short."""
    depth = shape.n_layers
    if {*shape.widths["mlp_in"], *shape.widths["mlp_out"]} != {shape.d_model}:
        raise InputError("This model does not expose an MLP in every block.", "model")
    sizing.at_least("active", depth, f"each of the model's {depth} layers needs an active feature")
    if "features" in sizing.automatic:
        if "train_tokens" in sizing.settled:
            most = sizing.config.train_tokens // TOKENS_PER_FEATURE
            sizing.at_most("features", most, f"each needs {TOKENS_PER_FEATURE} training tokens")
        if "active" not in sizing.automatic:
            fewest = math.ceil(2 * sizing.config.active / depth)
            sizing.at_least("features", fewest, "at most half of them may be active")
    half = depth * sizing.config.features // 2
    sizing.at_most("active", half, f"that is half of the features in {depth} layers")


def _held_out_tokens_asked(sizing: Sizing[CltConfig]) -> int:
    """The held-out tokens that are needed by the settings which the user gave."""
    config = sizing.config
    needs = {
        "intervention_tokens": config.intervention_tokens,
        "n_prefixes": config.n_prefixes * config.window,
        "n_positions": 2 * config.n_positions,  # Windows that start alike share prompts.
    }
    return max((n for name, n in needs.items() if name not in sizing.automatic), default=0)


def _count_prompts(tokens: Int[Tensor, "window position"], enough: int) -> int:
    """How many distinct beginnings the windows have, counted until there are `enough`."""
    prompts: set[tuple[int, ...]] = set()
    for window in tokens.tolist():
        prompts.update(tuple(window[: end + 1]) for end in range(len(window)))
        if len(prompts) >= enough:
            break
    return len(prompts)
