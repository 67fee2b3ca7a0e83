"""The keywords of the Python verbs, for editors and type checkers.

They are the configs' fields, whose docstrings describe them, less those that a verb names itself.
A test keeps the two in step. None leaves a size to the run.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict

if TYPE_CHECKING:
    from engine.analyses.privacy.config import NoiseShape, Protocol, Subspace
    from engine.analyses.probes.config import Preprocess, Selector, Site
    from engine.api import Run
    from engine.core.fields import Preset


class RunKeywords(TypedDict, total=False):
    preset: "Preset"
    seed: int
    device: str
    dtype: Literal["float32", "bfloat16", "float16"] | None
    revision: str | None
    text_column: str | int | None
    part: str | None
    encoding: str


class ProbeKeywords(RunKeywords, total=False):
    selector: "Selector"
    test_fraction: float
    preprocess: "Preprocess"
    l2_strength: float
    battery: bool
    whole_texts: bool
    label_column: str | int | None
    more_labels: str | Iterable[str]
    group_column: str | int | None
    site: "Site | None"
    layers: int | str | Iterable[int | str]
    pool: Literal["mean", "last", "max"]
    ks: int | Iterable[int] | None
    positive_label: str | int | None
    trim: bool
    max_tokens: int | None
    bos: bool
    keep_duplicates_together: bool
    keep_similar_together: bool
    n_validations: int | None
    n_random_subsets: int
    n_label_shuffles: int
    dense: bool
    n_splits: int
    max_examples: int
    matrix: Any
    clt: "Run | str | None"
    sae: str | Path | None
    frontier: "Run | str | None"
    channel: Literal["behavior", "identity"]
    channel_k: int | None


class LensKeywords(RunKeywords, total=False):
    train_tokens: int | None
    eval_tokens: int | None
    window: int | None
    epochs: float
    checkpoint: str | Path | None


class FrontierKeywords(RunKeywords, total=False):
    protocol: "Protocol"
    layers: int | str | Iterable[int | str]
    subspaces: "Subspace | Iterable[Subspace]"
    ks: int | Iterable[int] | None
    bits: int | Iterable[int]
    noise: float | Iterable[float]
    noise_shapes: "NoiseShape | Iterable[NoiseShape]"
    n_random: int
    n_calibration: int | None
    n_evaluation: int | None
    n_prefixes: int | None
    window: int | None
    prefix_tokens: int | None


class CltKeywords(LensKeywords, total=False):
    features: int | None
    active: int | None
    intervention_tokens: int | None
    threshold: float
    min_fires: int
    code_layer: int | str
    n_positions: int | None
    n_prefixes: int | None
