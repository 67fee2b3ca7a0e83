"""The settings of a probe run, and of a closer look at one of its probes."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator

from engine.core.config import MODEL_SETTINGS, ModelConfig, RunConfig
from engine.core.fields import (
    Ascending,
    Automatic,
    Encoding,
    Layers,
    Listed,
    Location,
    Parent,
    Shown,
)
from engine.paths import BUNDLED_SETS

Column = Annotated[str | None, Shown("column")]
Site = Literal["mlp_post", "resid_post", "attn_out", "mlp_out"]
Ks = Annotated[tuple[PositiveInt, ...], Listed, Ascending, Field(min_length=1)]
Preprocess = Literal["none", "standardize"]
Selector = Literal["mean_difference", "f_statistic", "mutual_information", "l1", "best_subset"]
MATRIX_SUFFIXES = (".npy", ".npz", ".safetensors")
OWN_MATRIX = "own matrix"  # The model of a run on one.


class Fitting(BaseModel):
    """The settings that probe runs share with `fit_sparse_probe`, at their published values."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    selector: Selector = "mean_difference"
    """How the k coordinates are chosen, on training rows. l1 and best_subset weigh them together,
    so they pass over redundant ones."""
    test_fraction: float = Field(default=0.3, gt=0, lt=1)
    """The share of each class that is held out."""
    preprocess: Preprocess = "none"
    """standardize scales the chosen columns by training statistics, which changes the penalty."""
    l2_strength: float = Field(default=0.01, gt=0)
    """The penalty on the coefficients."""


class ProbeConfig(Fitting, ModelConfig):
    """Find which neurons hold a concept: F1 against k, over controls."""

    kind = "probe"
    presets = {
        "standard": {
            "ks": (1, 2, 4, 8, 16, 32, 64),
            "n_random_subsets": 50,
            "n_label_shuffles": 50,
            "max_tokens": 1024,
        },
        "paper": {"selector": "mean_difference", "preprocess": "none", "max_tokens": 8192},
    }

    selector: Selector = "l1"
    """How the k coordinates are chosen, on training rows. l1 and best_subset weigh them together,
    so they pass over redundant ones. mean_difference is the published one."""
    preprocess: Preprocess = "standardize"
    """standardize scales the chosen columns by training statistics, so that the penalty does not
    depend on their units."""

    data: Annotated[Location, Shown("source", suggestions=BUNDLED_SETS)] = BUNDLED_SETS[0]
    """A CSV, TSV, JSON Lines, Parquet or xlsx file of texts with labels or spans; a CoNLL-U file; a
    Hugging Face dataset; or a bundled, model-written and model-labelled set: sentiment, language
    or code."""
    battery: Annotated[bool, Shown()] = False
    """Probe a dozen rule-labelled token features, such as digit and inside quotes. The data is then
    any corpus, and needs no labels."""
    whole_texts: bool = True
    """The battery draws passages from all of each text. Otherwise it reads only their starts."""
    text_column: Column = None
    """A column's name, or its number from 1. Inferred when only one fits."""
    label_column: Column = None
    """A column's name, or its number from 1. Inferred when only one fits. In CoNLL-U: upos, xpos,
    deprel, feats, or one feature such as Number."""
    more_labels: Annotated[tuple[str, ...], Listed, Shown("column")] = ()
    """Further label columns, probed on the same activations."""
    group_column: Column = None
    """Rows that share a value here stay on one side of the split. A column called group is
    used unless this is none. In CoNLL-U: document or sentence."""
    site: Annotated[Site, Shown(), Automatic()] = "mlp_post"
    """MLP neurons, residual stream, attention output or MLP output. If unset, the neurons, or the
    residual stream of a mixture of experts."""
    layers: Annotated[Layers, Shown()] = ("all",)
    """Block numbers from 0, middle, last or all. The residual stream also has embed."""
    pool: Literal["mean", "last", "max"] = "mean"
    """How the states of a text's, or a word's, tokens become one vector."""
    ks: Annotated[Ks, Automatic()] = (1, 2, 4, 8, 16)
    """How many coordinates each probe may use. If unset, the preset's that fit the width."""
    positive_label: str | None = None
    """Probe only this class against the rest. Otherwise each class, or the rarer of two."""
    part: str | None = None
    """A workbook's sheet, or a dataset's config, split or config:split."""
    encoding: Encoding = "utf-8"
    """The encoding of a text file, such as cp1252 for Excel's plain CSV."""
    trim: bool = True
    """Remove white space around the texts of a CSV file or a workbook."""
    max_tokens: Annotated[int, Automatic()] = Field(default=256, ge=1)
    """A text is cut to this many tokens, or to the model's context. Cuts are counted."""
    bos: bool = True
    """Start each text with one BOS token, which pooling leaves out."""
    keep_duplicates_together: bool = True
    """Keep identical texts on one side of the split. Turning this off also parts similar ones."""
    keep_similar_together: bool = True
    """Also keep near copies and twins, such as a true and a false version, on one side."""
    n_random_subsets: int = Field(default=20, ge=0, le=1000)
    """Control fits on random coordinates, at each k."""
    n_label_shuffles: int = Field(default=20, ge=0, le=1000)
    """Control fits on shuffled training labels, at each k."""
    dense: bool = True
    """Also fit on all coordinates, as the ceiling."""
    n_validations: Annotated[int, Automatic()] = Field(default=5, ge=1, le=100)
    """Splits of the training rows that choose the layer. If unset, fewer where rows are many."""
    n_splits: int = Field(default=10, ge=0, le=1000)
    """Further splits at the chosen layer, for an interval on F1 and each neuron's stability."""
    max_examples: int = Field(default=25_000, ge=10)
    """With labels on words or tokens, random texts are taken until there are this many."""
    matrix: Annotated[Location | None, Shown("file", False, MATRIX_SUFFIXES)] = None
    """Probe your own activations instead of a model: an .npy, .npz or safetensors file. Its labels
    are an array called y, or the rows of the data."""
    clt: Annotated[str | None, Parent("clt", MODEL_SETTINGS)] = None
    """Probe the features of this stored transcoder, on its own model."""
    sae: Location | None = None
    """Probe the latents of the SAE in this SAELens folder."""
    frontier: Annotated[str | None, Parent("frontier", MODEL_SETTINGS)] = None
    """Probe inside a channel of this stored frontier, on its own model."""
    channel: Literal["behavior", "identity"] = "behavior"
    """The frontier's channel for the sparse probes. Dense probes compare both with random ones."""
    channel_k: Annotated[PositiveInt, Automatic()] = 128
    """The rank of the behavior channel. Identity is all the other directions. If unset, it is
    lowered to fit the model and the frontier."""

    @property
    def language_model(self) -> tuple[str, str | None] | None:
        return None if self.matrix else super().language_model

    @model_validator(mode="before")
    @classmethod
    def _drop_unused_model(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A matrix has no model, so two configs that differ only in theirs are equal."""
        unused = MODEL_SETTINGS if given.get("matrix") else ()
        return {name: value for name, value in given.items() if name not in unused}

    @model_validator(mode="after")
    def _one_source(self) -> "ProbeConfig":
        given = [name for name in ("matrix", "clt", "sae", "frontier") if getattr(self, name)]
        if self.matrix and self.battery:
            given.append("battery")
        if len(given) > 1:
            raise ValueError(f"{given[0]} cannot go with {given[1]}")
        return self


class NeuronsConfig(RunConfig):
    """See what a stored probe's neurons fire on, and whether the model uses them."""

    kind = "neurons"

    probe: Annotated[str, Parent("probe")] = Field(min_length=1)
    """The id of a probe run."""
    label: str | None = None
    """The probed class. Otherwise the run's first."""
    layer: int | None = None
    """Otherwise the layer that the run chose."""
    k: PositiveInt | None = None
    """Otherwise the run's largest."""
    n_random: int = Field(default=10, ge=1, le=1000)
    """Random sets of as many neurons to ablate, as the control."""
    eval_tokens: int = Field(default=2048, ge=16, le=10**6)
    """About this many held-out tokens, shared among the classes, give the loss."""
