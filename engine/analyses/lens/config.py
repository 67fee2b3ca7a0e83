"""The settings of a lens run, and of a prompt's trajectory through a stored lens."""

from typing import Annotated

from pydantic import Field

from engine.core.config import MODELS, CorpusConfig, RunConfig
from engine.core.fields import Automatic, Location, Parent, Shown
from engine.paths import TOY


class LensConfig(CorpusConfig):
    """See when the prediction forms: logit lens and tuned lens, per layer."""

    kind = "lens"
    presets = {
        "standard": {"train_tokens": 262_144, "eval_tokens": 16_384, "epochs": 2},
        "paper": {"train_tokens": 65_536_000, "eval_tokens": 262_144, "window": 1023, "epochs": 1},
    }

    model: Annotated[Location, Shown("model", suggestions=(*MODELS, TOY))] = "gpt2"
    """A causal language model, by its name on the Hugging Face hub or its folder; or toy, a small
    built-in classifier that needs no download."""
    train_tokens: Annotated[int, Automatic()] = Field(default=65_536, ge=256, le=10**8)
    """Distinct tokens to fit on."""
    eval_tokens: Annotated[int, Automatic()] = Field(default=4096, ge=64, le=10**6)
    """Held-out tokens for the report."""
    window: Annotated[int, Automatic()] = Field(default=128, ge=4)
    """Tokens per sequence after the BOS."""
    epochs: float = Field(default=1, ge=0, le=100)
    """Passes of descent over the training tokens. 0 keeps the ridge regression that starts it."""
    checkpoint: Location | None = None
    """A tuned-lens checkpoint folder, to assess and store instead of fitting a lens."""

    @property
    def language_model(self) -> tuple[str, str | None] | None:
        return None if self.model == TOY else super().language_model


class TrajectoryConfig(RunConfig):
    """Follow one prompt's predictions through the layers, with a stored lens."""

    kind = "trajectory"

    lens: Annotated[str, Parent("lens")] = Field(min_length=1)
    """The id of a lens run."""
    prompt: str = Field(min_length=1, max_length=20_000)
    """The text to follow, of up to 256 tokens."""
