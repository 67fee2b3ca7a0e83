"""Wrapping a model in a TransformerBridge that is frozen, fast, and shown to equal the model.

The bridge is built around a module that is already loaded. TransformerLens's own loader is never
called: it accepts missing weights, and runs pip for a multimodal model.
"""

import contextlib
import gc
import weakref
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformer_lens.model_bridge.sources import build_bridge_from_module
from transformer_lens.utilities.attn_implementation import force_eager_attention
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from engine.core.errors import InputError
from engine.model.checkpoint import Checkpoint, load_checkpoint
from engine.model.families import causal_family
from engine.model.fused import split_outputs
from engine.model.hub import outage
from engine.model.source import Source
from engine.numerics.kernels import linear

# The relative gap between two computations of the same logits that rounding can explain.
ROUNDING = {torch.float32: 0.01, torch.float16: 0.1, torch.bfloat16: 0.3}
_MODULES: weakref.WeakSet[Any] = weakref.WeakSet()


def boot(source: Source, weights: str, device: torch.device, dtype: torch.dtype) -> Any:
    """The bridge of the files that have the fingerprint `weights`."""
    free_earlier_models()
    with source.unchanged(weights), explained(source.name):
        checkpoint = load_checkpoint(source, dtype)
        if source.adapter:
            from engine.model.adapters import load_adapter  # Most models need no peft.

            load_adapter(checkpoint, source.adapter)
    with explained(source.name):
        for module in checkpoint.module.modules():
            if type(module) is Conv1D:  # To the layout that oneDNN reads.
                module.weight.data = module.weight.data.T.contiguous().T
        return build_bridge(checkpoint, device, keep_fused=source.adapter is not None)


def free_earlier_models() -> None:
    """A bridged model is full of reference cycles, so its weights stay until the collector runs."""
    if _MODULES:
        gc.collect()


@contextlib.contextmanager
def explained(name: str) -> Iterator[None]:
    """Turn any library's failure to load a model into one sentence."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Each loader in the chain has errors of its own.
        cause = " ".join(str(error).split())[:400]
        if "trust_remote_code" in str(error):
            cause = "it needs code from its own repository, which Layerscope never runs."
        failure = InputError(f"{name} cannot be loaded: {cause}", "model")
        raise outage(error, name) or failure from error


def build_bridge(checkpoint: Checkpoint, device: torch.device, keep_fused: bool) -> Any:
    """The checkpoint's bridge on `device`, once a short pass there agrees with a plain one.

    The plain pass runs where the weights are, before they move, so one copy of them is enough.
    """
    name, module, tokenizer = checkpoint.name, checkpoint.module, checkpoint.tokenizer
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{name} has no tokenizer. Save one into the same folder.", "model")
    _MODULES.add(module)
    family = causal_family(name, module.config)
    module.eval().requires_grad_(False)
    force_eager_attention(module)
    module.config._attn_implementation = "eager"  # Falcon ignores the call above.
    module.config.output_attentions = True  # Some families' pattern hooks need the patterns.
    embedding = module.get_input_embeddings().weight
    moves = embedding.device != device
    tokens = torch.arange(1, 17, device=embedding.device).view(2, 8) * 37 % len(embedding)
    tokens[1, :2] = tokens[0, :2]
    expected = module(tokens, use_cache=False).logits.float().cpu()
    if _gap(*expected[:, :2]) > ROUNDING[embedding.dtype] / 10:
        raise InputError(f"{name} is not a causal model: it sees later tokens.", "model")
    try:
        if moves:
            module.to(device)
        bridge: Any = build_bridge_from_module(
            module,
            family.cfg.architecture,
            hf_config=module.config,
            model_name=name,
            post_adapter_hook=split_outputs if keep_fused else None,
        )
        bridge.requires_grad_(False)
        for part in {*bridge.modules(), *module.modules()}:
            _use_fast_kernel(part)
        logits, bridge.block_extras = _first_pass(bridge, tokens.to(device))
    except (RuntimeError, TypeError) as error:
        if not moves:
            raise
        cause = str(error).strip().split("\n")[0][:200]
        raise InputError(f"{name} does not run on {device}: {cause}", "device") from error
    # A model that gives NaN by itself is stopped later, where the layer can be named.
    agrees = _gap(logits.float().cpu(), expected) <= ROUNDING[embedding.dtype]
    if expected.isfinite().all() and not agrees:
        precision = str(embedding.dtype).removeprefix("torch.")
        if moves:
            message = f"In {precision}, {name} gives other logits on {device} than on the CPU."
            raise InputError(message, "device")
        message = f"In {precision}, TransformerLens does not reproduce the logits of {name}."
        raise InputError(message, "model")
    bridge.tokenizer = tokenizer  # Given to the builder, it would be reloaded and reconfigured.
    bridge.no_head = checkpoint.no_head
    bridge.notes = checkpoint.notes
    return bridge


def _first_pass(bridge: Any, tokens: Tensor) -> tuple[Tensor, int | None]:
    """The logits, and how many values a block returns beside its states (None if no tuple)."""
    outputs: list[Any] = []
    with bridge.blocks[0].register_forward_hook(lambda *call: outputs.append(call[-1])):
        logits = bridge(tokens, use_cache=False)
    return logits, None if isinstance(outputs[0], Tensor) else len(outputs[0]) - 1


def _gap(logits: Tensor, expected: Tensor) -> float:
    """The relative distance of two sets of logits, apart from a shift that softmax ignores."""
    logits, expected = (x - x.mean(-1, keepdim=True) for x in (logits, expected))
    return float((logits - expected).norm() / expected.norm().clamp(min=1e-12))


def _use_fast_kernel(module: Any) -> None:
    kind = type(module)
    if kind is torch.nn.Linear:
        module.forward = lambda x: linear(x, module.weight, module.bias)
    elif kind is Conv1D:
        module.forward = lambda x: linear(x, module.weight.T, module.bias)
    elif kind is NewGELUActivation:  # The same formula, in one pass instead of eight.
        module.forward = partial(torch.nn.functional.gelu, approximate="tanh")
