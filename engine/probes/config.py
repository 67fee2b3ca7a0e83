"""The settings of a probe run."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from engine.config import Ascending, Layers, Listed, Location, ModelConfig, Shown

Column = Annotated[str | None, Shown("column")]


class ProbeConfig(ModelConfig):
    """Find which neurons hold a concept: F1 against k, over controls."""

    kind = "probe"
    presets = {
        "standard": {
            "ks": (1, 2, 4, 8, 16, 32, 64),
            "n_random_subsets": 50,
            "n_label_shuffles": 50,
            "max_tokens": 1024,
        },
        "paper": {"max_tokens": 8192},
    }

    data: Annotated[Location, Shown("source", suggestions=("sentiment", "language", "code"))] = (
        "sentiment"
    )
    """A CSV, TSV, JSON Lines, Parquet or xlsx file; a Hugging Face dataset; or a bundled,
    model-written and model-labelled set: sentiment, language or code."""
    text_column: Column = None
    """A column's name, or its number from 1. Inferred when only one fits."""
    label_column: Column = None
    """A column's name, or its number from 1. Inferred when only one fits."""
    group_column: Column = None
    """Rows that share a value here stay on one side of the split. A column called group is
    used unless this is none."""
    site: Annotated[Literal["mlp_post", "resid_post", "attn_out", "mlp_out"], Shown()] = "mlp_post"
    """MLP neurons, residual stream, attention output or MLP output."""
    layers: Annotated[Layers, Shown()] = ("all",)
    """Block numbers from 0, middle, last or all. The residual stream also has embed."""
    pool: Literal["mean", "last", "max"] = "mean"
    """How the states of a text's tokens become one vector."""
    ks: Annotated[tuple[PositiveInt, ...], Listed, Ascending, Field(min_length=1)] = (
        1,
        2,
        4,
        8,
        16,
    )
    """How many coordinates each probe may use."""
    positive_label: str | None = None
    """Probe only this class against the rest. Otherwise each class, or the last of two."""
    part: str | None = None
    """A workbook's sheet, or a dataset's config, split or config:split."""
    max_tokens: int = Field(default=256, ge=1)
    """A text is cut to this many tokens, or to the model's context. Cuts are counted."""
    bos: bool = True
    """Start each text with one BOS token, which pooling leaves out."""
    keep_duplicates_together: bool = True
    """Keep identical texts on one side of the split."""
    test_fraction: float = Field(default=0.3, gt=0, lt=1)
    """The share of each class that is held out."""
    preprocess: Literal["none", "standardize"] = "none"
    """standardize scales the chosen columns by training statistics, which changes the penalty."""
    l2_strength: float = Field(default=0.01, gt=0)
    """The penalty on the coefficients."""
    n_random_subsets: int = Field(default=20, ge=0, le=1000)
    """Control fits on random coordinates, at each k."""
    n_label_shuffles: int = Field(default=20, ge=0, le=1000)
    """Control fits on shuffled training labels, at each k."""
    dense: bool = True
    """Also fit on all coordinates, as the ceiling."""
