"""A private copy of a user's model that shares its weights, and the identity of that copy.

The bridge replaces and patches the modules that it wraps, so it must never see the user's own.
"""

import copy
import types
from typing import Any

import torch
import transformers
import xxhash
from peft import PeftMixedModel, PeftModel
from torch import Tensor, nn

from engine.core.cache import content_key
from engine.core.errors import InputError
from engine.model.adapters import adapter_states, require_layerwise, settle_adapters
from engine.model.checkpoint import OTHER_TASK, TASK_CLASS, Checkpoint, listed
from engine.model.families import causal_family

TREE = ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set")
# Compilers, mixed precision and device hooks put these on a module. They call the user's module.
REDIRECTS = ("forward", "_old_forward", "_original_forward", "_hf_hook", "_compiled_call_impl")
NO_EFFECT = ("_name_or_path", "use_cache", "transformers_version", "architectures")
HASHED_AT_ONCE = 2**24  # Bytes, which are all that leave an accelerator at a time.


def clone_checkpoint(module: Any, tokenizer: Any) -> Checkpoint:
    """A causal model with the module's weights in place, and a copy of the tokenizer."""
    original = _unwrapped(module)
    name = original.config.name_or_path or type(original).__name__
    for config in getattr(original, "peft_config", {}).values():
        require_layerwise(name, config)
    _require_one_device(name, original)
    checkpoint = Checkpoint(name, _clone(original, {}), _clone_tokenizer(name, tokenizer))
    # The config names no class if the model was never saved, and an old one if it was converted.
    classes = [kind.__name__ for kind in type(original).__mro__]
    checkpoint.module.config.architectures = classes + (original.config.architectures or [])
    causal_family(name, checkpoint.module.config)
    if _has_own_hooks(original):
        checkpoint.notes.append(f"The hooks on {name} were not run.")
    if active := {x for names, off, *_ in adapter_states(original) if not off for x in names}:
        checkpoint.notes.append(f"The active adapters of {name} were applied: {listed(active)}.")
    if copied := settle_adapters(checkpoint.module):
        checkpoint.notes.append(f"To apply an adapter, a copy was made of {listed(copied)}.")
    if checkpoint.module.get_output_embeddings() is None:
        _add_head(checkpoint)
    return checkpoint


def checkpoint_hash(checkpoint: Checkpoint) -> str:
    """A hash of the weights, modules, config, adapters' settings and tokenizer."""
    module, tokenizer = checkpoint.module, checkpoint.tokenizer
    digest = xxhash.xxh3_128()
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        for chunk in tensor.detach().reshape(-1).view(torch.uint8).split(HASHED_AT_ONCE):
            digest.update(chunk.cpu().numpy().data)
    config = {key: x for key, x in module.config.to_dict().items() if key not in NO_EFFECT}
    if tokenizer.is_fast:
        rules = tokenizer.backend_tokenizer.to_str()
    else:
        rules = repr(sorted(tokenizer.get_vocab().items()))
    settings = [module, sorted(config.items()), adapter_states(module), checkpoint.no_head]
    settings += [tokenizer.special_tokens_map, tokenizer.chat_template]
    return content_key(digest.hexdigest(), repr(settings), rules)


def _unwrapped(module: Any) -> Any:
    """The Transformers model inside any compiled, parallel or PEFT wrappers."""
    while not isinstance(module, transformers.PreTrainedModel):
        if _is_compiled(module):
            module = module._orig_mod
        elif isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
            module = module.module
        elif isinstance(module, PeftModel | PeftMixedModel):
            for config in module.peft_config.values():
                require_layerwise("This model", config)
            module = module.base_model.model
        else:
            message = "A loaded model must be a Transformers or PEFT model"
            raise InputError(f"{message}, not a {type(module).__name__}.", "model")
    return module


def _is_compiled(module: Any) -> bool:
    return isinstance(module, nn.Module) and "_orig_mod" in module._modules


def _require_one_device(name: str, module: nn.Module) -> None:
    devices = {str(parameter.device) for parameter in module.parameters()}
    if len(devices) > 1 or "meta" in devices:
        message = f"{name} has weights on {listed(devices)}. It must be whole on one device."
        raise InputError(message, "model")


def _has_own_hooks(module: nn.Module) -> bool:
    """Whether it has forward hooks other than those of Torch, Transformers and peft."""
    return any(
        not _library(hook).startswith(("torch.", "transformers.", "peft."))
        for part in module.modules()
        for hook in (*part._forward_hooks.values(), *part._forward_pre_hooks.values())
    )


def _library(hook: Any) -> str:
    return getattr(hook, "__module__", None) or ""


def _clone(value: Any, copies: dict[int, Any]) -> Any:
    """New modules, containers and configs around the same tensor storage, with no hooks."""
    if id(value) in copies:
        return copies[id(value)]
    if _is_compiled(value):
        return _clone(value._orig_mod, copies)
    if isinstance(value, nn.Module):
        return _clone_module(value, copies)
    if isinstance(value, transformers.PreTrainedConfig):
        return copy.deepcopy(value, copies)
    if type(value) is nn.Parameter:
        return copies.setdefault(id(value), nn.Parameter(value.data, requires_grad=False))
    if type(value) is Tensor:
        return copies.setdefault(id(value), value.data)
    if isinstance(value, types.MethodType) and isinstance(value.__self__, nn.Module):
        return types.MethodType(value.__func__, _clone(value.__self__, copies))
    if type(value) in (list, tuple, set):
        return type(value)(_clone(item, copies) for item in value)
    if type(value) is dict:
        return {key: _clone(item, copies) for key, item in value.items()}
    return value


def _clone_module(module: nn.Module, copies: dict[int, Any]) -> nn.Module:
    clone = copies[id(module)] = object.__new__(type(module))
    nn.Module.__init__(clone)
    for name, value in vars(module).items():
        if name in TREE:
            plain = dict(value) if isinstance(value, dict) else value
            vars(clone)[name].update(_clone(plain, copies))
        elif name not in vars(clone) and name not in REDIRECTS:
            vars(clone)[name] = _clone(value, copies)
    for hook in module._forward_pre_hooks.values():
        if _library(hook).startswith("torch.nn.utils."):  # Pruning computes its weight in one.
            clone.register_forward_pre_hook(hook)
    return clone


def _clone_tokenizer(name: str, tokenizer: Any) -> Any:
    """A copy, since encoding a text resets a tokenizer's padding and truncation."""
    tokenizer = getattr(tokenizer, "tokenizer", tokenizer)  # A multimodal processor holds one.
    if not isinstance(tokenizer, transformers.PreTrainedTokenizerBase):
        message = f"{name} is a loaded model, so pass its Transformers tokenizer as `tokenizer`."
        raise InputError(message, "tokenizer")
    clone: Any = copy.deepcopy(tokenizer)
    if clone.is_fast:
        clone.backend_tokenizer.no_padding()
        clone.backend_tokenizer.no_truncation()
    return clone


def _add_head(checkpoint: Checkpoint) -> None:
    """Put a bare or classifying model's body into the causal model that the bridge expects."""
    given = checkpoint.module
    with torch.device("meta"):
        causal = transformers.AutoModelForCausalLM.from_config(given.config)
    setattr(causal, causal.base_model_prefix, given.base_model)
    checkpoint.module = causal
    kind = type(given).__name__
    checkpoint.drop_head(OTHER_TASK if TASK_CLASS.search(kind) else f"it is a bare {kind}")
