"""Loading a TransformerBridge: frozen, checked to be causal, and on the fastest equal kernels."""

from functools import partial
from typing import Any

import torch
from transformer_lens.model_bridge import TransformerBridge
from transformer_lens.tools.model_registry.registry_io import resolve_model_alias
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from engine.core.errors import InputError
from engine.numerics.kernels import linear


def boot(name: str, revision: str | None, device: torch.device, dtype: torch.dtype) -> Any:
    try:
        with torch.random.fork_rng(devices=[]):  # Building modules draws random initial weights.
            bridge: Any = TransformerBridge.boot_transformers(
                resolve_model_alias(name) or name,
                revision=revision,
                device=device,
                dtype=dtype,
                trust_remote_code=False,
            )
    except Exception as error:  # Each loader in the chain has errors of its own.
        cause = str(error).strip().split("\n")[0][:400]
        if "trust_remote_code" in str(error):
            cause = "it needs code from its own repository, which Layerscope never runs."
        raise InputError(f"{name} cannot be loaded: {cause}", "model") from error
    if bridge.original_model.config.is_encoder_decoder or not bridge.adapter.supports_causal_loss:
        raise InputError(f"{name} is not a causal (decoder-only) language model.", "model")
    if bridge.tokenizer is None or len(bridge.tokenizer) <= len(bridge.tokenizer.all_special_ids):
        raise InputError(f"{name} has no tokenizer. Save one into the same folder.", "model")
    bridge.original_model.eval().requires_grad_(False)
    bridge.requires_grad_(False)
    for module in {*bridge.modules(), *bridge.original_model.modules()}:
        _use_fast_kernel(module)
    bridge.block_extras = _block_extras(bridge, device)
    return bridge


def _block_extras(bridge: Any, device: torch.device) -> int | None:
    """How many values a block returns beside its states, or None if it returns them bare."""
    outputs: list[Any] = []
    tokens = torch.tensor([[1, 2]], device=device)
    with bridge.blocks[0].register_forward_hook(lambda *call: outputs.append(call[-1])):
        bridge(tokens, stop_at_layer=1, use_cache=False)
    return None if isinstance(outputs[0], torch.Tensor) else len(outputs[0]) - 1


def _use_fast_kernel(module: Any) -> None:
    kind = type(module)
    if kind is torch.nn.Linear:
        module.forward = lambda x: linear(x, module.weight, module.bias)
    elif kind is Conv1D:
        module.weight.data = module.weight.data.T.contiguous().T  # The layout that oneDNN reads.
        module.forward = lambda x: linear(x, module.weight.T, module.bias)
    elif kind is NewGELUActivation:  # The same formula, in one pass instead of eight.
        module.forward = partial(torch.nn.functional.gelu, approximate="tanh")
