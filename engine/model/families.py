"""Which of TransformerLens's model families a Transformers config belongs to."""

from typing import Any

import torch
from transformer_lens.factories.architecture_adapter_factory import ArchitectureAdapterFactory
from transformer_lens.model_bridge.sources import build_bridge_config_from_hf
from transformer_lens.model_bridge.sources._hf_format import determine_architecture_from_hf_config

from engine.core.errors import InputError


def causal_family(name: str, config: Any) -> Any:
    """TransformerLens's description of the architecture, which must be decoder-only."""
    not_causal = InputError(f"{name} is not a causal (decoder-only) language model.", "model")
    if getattr(config, "is_encoder_decoder", False):
        raise not_causal
    try:
        architecture = determine_architecture_from_hf_config(config)
    except ValueError as error:
        message = f"{name} is a {config.model_type} model, which TransformerLens does not know"
        raise InputError(f"{message} as a causal language model.", "model") from error
    settings = build_bridge_config_from_hf(config, architecture, name, torch.float32)
    family = ArchitectureAdapterFactory.select_architecture_adapter(settings)
    if not family.supports_causal_loss or architecture.endswith("ForMaskedLM"):
        raise not_causal
    return family
