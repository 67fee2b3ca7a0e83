"""The settings of a frontier run and of an inversion."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveInt

from engine.core.config import MODEL_SETTINGS, CorpusConfig
from engine.core.fields import Ascending, Automatic, Layer, Layers, Listed, Parent, Shown

Protocol = Literal["centered", "raw"]
Subspace = Literal["behavior", "identity", "random", "pca", "fisher", "full"]
NoiseShape = Literal["isotropic", "fisher"]
UNQUANTISED = 32


def _valid_bits(bits: int) -> int:
    if bits != UNQUANTISED and not 2 <= bits <= 16:
        raise ValueError("must be from 2 to 16, or 32 for no quantisation")
    return bits


Bits = Annotated[int, AfterValidator(_valid_bits)]
Some = Field(min_length=1)
CORPUS_SETTINGS = ("corpus", "text_column", "part", "encoding")
CALIBRATION_SETTINGS = (*MODEL_SETTINGS, *CORPUS_SETTINGS, "protocol", "n_calibration")


class FrontierConfig(CorpusConfig):
    """Weigh what a released hidden state gives away against what hiding it costs."""

    kind = "frontier"
    presets = {
        "standard": {
            "bits": (4, 6, 8, 32),
            "noise": (0.5, 1, 2, 4, 8),
            "n_calibration": 5000,
            "n_evaluation": 128,
            "n_prefixes": 20,
        },
        "paper": {
            "protocol": "raw",
            "layers": ("middle", "last"),
            "subspaces": ("behavior", "full", "identity", "random"),
            "bits": (4, 6, 8, 16, 32),
            "noise": (),
            "n_calibration": 5000,
            "n_evaluation": 2000,
            "n_prefixes": 100,
        },
    }

    protocol: Annotated[Protocol, Shown()] = "centered"
    """centered transforms around the calibration mean and leaves the BOS position alone. raw is as
    published: no BOS, no centring, every position."""
    layers: Annotated[Layers, Shown()] = ("middle",)
    """Block numbers from 0, embed, middle, last or all."""
    subspaces: Annotated[tuple[Subspace, ...], Listed, Ascending, Some] = (
        "behavior", "fisher", "full", "identity", "pca", "random",
    )  # fmt: skip
    """What a release keeps: behavior (the top k directions of the loss gradient), identity (all the
    others), random, pca, fisher (the least second-order loss at rank k), or full."""
    ks: Annotated[tuple[PositiveInt, ...], Listed, Ascending, Some, Automatic()] = (
        32,
        64,
        128,
        256,
    )
    """The ranks to try."""
    bits: Annotated[tuple[Bits, ...], Listed, Ascending, Some] = (4, 8, 32)
    """Bits per coordinate. 32 is no quantisation."""
    noise: Annotated[tuple[NonNegativeFloat, ...], Listed, Ascending] = (1, 4)
    """Gaussian noise to try as well, at the most bits. At 1 it varies as much as the states do."""
    noise_shapes: Annotated[tuple[NoiseShape, ...], Listed, Ascending, Some] = (
        "fisher",
        "isotropic",
    )
    """fisher puts more noise on the coordinates that matter less to the loss."""
    n_random: int = Field(default=3, ge=1, le=100)
    """Random subspaces at each rank."""
    n_calibration: Annotated[int, Automatic()] = Field(default=2048, ge=8, le=10**6)
    """Windows that give the subspaces, the mean and the quantiser's range."""
    n_evaluation: Annotated[int, Automatic()] = Field(default=32, ge=1, le=10**5)
    """Held-out windows for utility."""
    n_prefixes: Annotated[int, Automatic()] = Field(default=5, ge=1, le=10**4)
    """Held-out prefixes for leakage. Each costs a pass over the whole vocabulary."""
    window: Annotated[int, Automatic()] = Field(default=32, ge=2)
    """Tokens per window."""
    prefix_tokens: Annotated[int, Automatic()] = Field(default=16, ge=1)
    """Tokens per prefix, at most one window."""

    @property
    def shares(self) -> int:
        return self.n_prefixes


class InvertConfig(CorpusConfig):
    """Recover a prompt from its released hidden states, token by token."""

    kind = "invert"

    prompt: str = Field(min_length=1, max_length=20_000)
    """The text whose states are released, of up to 256 tokens. The search never sees it."""
    layer: Layer = "middle"
    """A block number from 0, embed, middle or last."""
    subspace: Subspace = "full"
    """What the release keeps."""
    k: Annotated[PositiveInt, Automatic()] = 128
    """The subspace's rank."""
    bits: Bits = UNQUANTISED
    """Bits per coordinate. 32 is no quantisation."""
    noise: NonNegativeFloat = 0
    """Gaussian noise. At 1 it varies as much as the states do."""
    noise_shape: NoiseShape = "isotropic"
    """fisher puts more noise on the coordinates that matter less to the loss."""
    protocol: Protocol = "centered"
    """As for a frontier."""
    n_calibration: Annotated[int, Automatic()] = Field(default=2048, ge=8, le=10**6)
    """As for a frontier. Clean states need none."""
    frontier: Annotated[str | None, Parent("frontier", CALIBRATION_SETTINGS)] = None
    """The id of a frontier run. It supplies the model, the protocol and the calibration."""
