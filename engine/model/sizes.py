"""A model's rough sizes, from its config.json alone: no weights, and no torch."""

from dataclasses import dataclass
from typing import Any

from engine.core.errors import InputError
from engine.model.source import CONFIG, find_source

GATED_ACTIVATIONS = ("silu", "swiglu", "gelu_pytorch_tanh")


@dataclass(frozen=True)
class Sizes:
    n_layers: int = 0
    width: int = 0
    mlp_width: int = 0
    vocabulary: int = 0
    block: float = 0  # Parameters.
    context: int = 0  # Tokens, where the config states a limit.
    tied: bool = True  # Whether the unembedding is the embedding's own matrix.

    @property
    def parameters(self) -> float:
        embeddings = 1 if self.tied else 2
        return self.n_layers * self.block + embeddings * self.vocabulary * self.width

    def forward(self, layers: float | None = None, head: bool = False) -> float:
        """Floating-point operations per token."""
        depth = self.n_layers if layers is None else layers
        unembedding = self.vocabulary * self.width if head else 0
        return 2 * (depth * self.block + unembedding)


def model_sizes(name: str, revision: str | None) -> Sizes:
    """The sizes of a folder or hub model. Those of an adapter are its base's."""
    config = find_source(name, revision, latest=False).base.read_json(CONFIG)
    masked = any(str(x).endswith("ForMaskedLM") for x in config.get("architectures") or ())
    if masked or config.get("is_encoder_decoder"):
        raise InputError(f"{name} is not a causal (decoder-only) language model.", "model")
    return sizes_of(config)


def sizes_of(config: dict[str, Any]) -> Sizes:
    """The sizes that a Transformers config, as a dictionary, describes."""
    config = config | (config.get("text_config") or {})

    def number(*names: str) -> Any:
        return next((config[x] for x in names if isinstance(config.get(x), int)), 0)

    width = number("hidden_size", "n_embd", "d_model", "n_embed")
    mlp = number("intermediate_size", "n_inner", "ffn_dim") or 4 * width
    gated = (config.get("hidden_act") or config.get("hidden_activation")) in GATED_ACTIVATIONS
    experts = number("num_local_experts", "num_experts") or 1
    matrices = 3 if gated else 2
    block = 4 * width**2 + matrices * width * (number("moe_intermediate_size") or mlp) * experts
    depth = number("num_hidden_layers", "n_layer", "num_layers", "n_layers")
    return Sizes(
        depth,
        width,
        mlp,
        number("vocab_size"),
        block,
        number("max_position_embeddings", "n_positions"),
        tied=bool(config.get("tie_word_embeddings", True)),
    )
