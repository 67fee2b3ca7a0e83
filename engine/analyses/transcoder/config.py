"""The settings of a transcoder run, and of an attribution graph on a stored transcoder."""

from typing import Annotated

from pydantic import Field

from engine.core.config import CorpusConfig, RunConfig
from engine.core.fields import Automatic, Layer, Location, Parent, Shown

TOKENS_PER_FEATURE = 4  # Of training text, at least, where a small corpus settles the sizes.


class CltConfig(CorpusConfig):
    """Train a cross-layer transcoder, and tell features that drive predictions from the rest."""

    kind = "clt"
    presets = {
        "standard": {
            "features": 4096,
            "train_tokens": 294_912,
            "eval_tokens": 32_768,
            "intervention_tokens": 4096,
            "epochs": 4,
            "n_prefixes": 5,
        },
        "paper": {
            "features": 12_288,
            "train_tokens": 300_000,
            "eval_tokens": 32_768,
            "intervention_tokens": 4096,
            "epochs": 1,
            "n_prefixes": 20,
        },
    }

    features: Annotated[int, Shown(), Automatic()] = Field(default=2048, ge=2, le=2**20)
    """Features per layer."""
    active: Annotated[int, Shown(), Automatic()] = Field(default=200, ge=1)
    """Active features per token, over all layers together. Each layer gets an equal share."""
    train_tokens: Annotated[int, Automatic()] = Field(default=81_920, ge=512, le=10**9)
    """Distinct tokens to train on."""
    epochs: int = Field(default=2, ge=1, le=1000)
    """Passes over the training tokens."""
    eval_tokens: Annotated[int, Automatic()] = Field(default=12_288, ge=256, le=10**6)
    """Held-out tokens, for the error and the features' scores."""
    intervention_tokens: Annotated[int, Automatic()] = Field(default=1024, ge=64, le=10**6)
    """Those of the held-out tokens on which MLPs are replaced and groups of features ablated."""
    window: Annotated[int, Automatic()] = Field(default=64, ge=4, le=1024)
    """Tokens per sequence after the BOS."""
    threshold: float = Field(default=0.02, gt=0)
    """The score, in nats, above which a feature is backbone. The page can move it afterwards."""
    min_fires: int = Field(default=10, ge=1)
    """A feature that fires on fewer held-out tokens is unmeasured."""
    code_layer: Layer = "middle"
    """The layer whose support codes are studied: a block number from 0, middle or last."""
    n_positions: Annotated[int, Automatic()] = Field(default=500, ge=3, le=5000)
    """Held-out prompt positions whose codes are compared."""
    n_prefixes: Annotated[int, Automatic()] = Field(default=3, ge=0, le=10**4)
    """Held-out prefixes for the margins. Each costs a pass over the whole vocabulary."""
    checkpoint: Location | None = None
    """A folder in circuit-tracer's layout, to assess and store instead of training."""


class GraphConfig(RunConfig):
    """Trace how a prompt's prediction is built from the features of a stored transcoder."""

    kind = "graph"

    clt: Annotated[str, Parent("clt")] = Field(min_length=1)
    """The id of a clt run."""
    prompt: str = Field(min_length=1, max_length=20_000)
    """The text whose next token is explained."""
    node_share: float = Field(default=0.8, gt=0, le=1)
    """Keep the most influential nodes, up to this share of all influence."""
    edge_share: float = Field(default=0.98, gt=0, le=1)
    """Then keep the most influential edges, up to this share."""
