"""PEFT adapters: loading one onto its base, and making an adapted model fit for the bridge.

An adapter on a projection stays beside it, as peft runs it. Merging would copy the weights, round
a small update away in half precision, and change both of two tied matrices.
"""

from typing import Any

import torch
from peft import PeftConfig, PeftModel, load_peft_weights
from peft.tuners.lora import ParamWrapper
from peft.tuners.tuners_utils import BaseTunerLayer
from peft.utils.other import AuxiliaryTrainingWrapper

from engine.core.errors import InputError
from engine.model.checkpoint import OTHER_TASK, TASK_HEAD, Checkpoint, listed
from engine.model.source import Repository

ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")


def load_adapter(checkpoint: Checkpoint, adapter: Repository) -> None:
    """Put the adapter on the checkpoint's module. Each of its weights must find its place."""
    adapter.require_one(ADAPTER_WEIGHTS)
    folder = str(adapter.folder)
    config = PeftConfig.from_pretrained(folder)
    require_layerwise(adapter.name, config)
    saved = load_peft_weights(folder, device="cpu")
    _fit_vocabulary(checkpoint, saved)
    target = checkpoint.module
    body = target.base_model
    if all(key.split(".")[2] in dict(body.named_children()) for key in saved):
        target = body  # It was trained on the model without its head.
    report = PeftModel(target, config).load_adapter(
        folder, "default", torch_device="cpu", strict_adapter_check="ignore"
    )
    unused = [key for key in report.unexpected_keys if not TASK_HEAD.search(key)]
    if report.missing_keys:
        message = f"The adapter {adapter.name} is missing weights"
        raise InputError(f"{message}: {listed(report.missing_keys)}.", "model")
    if unused:
        message = f"The adapter {adapter.name} has weights that do not fit its base"
        raise InputError(f"{message}: {listed(unused)}.", "model")
    settle_adapters(checkpoint.module)
    if report.unexpected_keys or target is body or config.task_type not in (None, "CAUSAL_LM"):
        checkpoint.drop_head(OTHER_TASK)


def require_layerwise(name: str, config: Any) -> None:
    """Refuse an adapter that acts through peft's own forward pass, not through the layers alone."""
    kind = config.peft_type.value
    if getattr(config, "alora_invocation_tokens", None):
        kind = "activated LoRA"
    if config.is_prompt_learning or kind in ("XLORA", "POLY", "activated LoRA"):
        message = f"{name} has an adapter of the kind {kind}, which is not supported."
        raise InputError(f"{message} LoRA and other adapters of the weights are.", "model")


def settle_adapters(module: Any) -> list[str]:
    """Replace the wrappers whose weights the bridge reads directly by plain modules.

    Those are on embeddings, the head, norms and experts. Returns the names of the ones for which
    a merged copy was made; the original tensors are never written to.
    """
    copied: list[str] = []
    head = module.get_output_embeddings()

    def settle(parent: Any, prefix: str) -> None:
        for name, child in list(parent.named_children()):
            if not isinstance(child, BaseTunerLayer | AuxiliaryTrainingWrapper):
                settle(child, f"{prefix}{name}.")
            elif child is head or not _is_projection(child):
                if _unmerged(child):
                    copied.append(prefix + name)
                setattr(parent, name, _plain(child))

    settle(module, "")
    return copied


def adapter_states(module: Any) -> list[Any]:
    """What decides, beside their weights, how the module's adapters act."""
    return [
        (x.active_adapters, x.disable_adapters, x.merged_adapters, getattr(x, "scaling", None))
        for x in module.modules()
        if isinstance(x, BaseTunerLayer)
    ]


def _is_projection(wrapper: Any) -> bool:
    if isinstance(wrapper, AuxiliaryTrainingWrapper | ParamWrapper):
        return False
    base = wrapper.get_base_layer()
    return not isinstance(base, torch.nn.Embedding) and base.weight.ndim == 2


def _unmerged(wrapper: Any) -> list[Any]:
    """The wrapper's active adapter layers whose update is not in their base's weights yet."""
    layers = [layer for layer in wrapper.modules() if isinstance(layer, BaseTunerLayer)]
    return [
        layer
        for layer in layers
        if not layer.disable_adapters and set(layer.active_adapters) - set(layer.merged_adapters)
    ]


def _plain(wrapper: Any) -> Any:
    """The module that does what the wrapper does now."""
    for layer in _unmerged(wrapper):
        base = layer.get_base_layer()
        for name, weight in list(base.named_parameters(recurse=False)):
            setattr(base, name, torch.nn.Parameter(weight.clone(), requires_grad=False))
    active = not wrapper.disable_adapters
    if hasattr(wrapper, "unload_and_optionally_merge_module"):
        return wrapper.unload_and_optionally_merge_module(active, False, None)
    if _unmerged(wrapper):
        wrapper.merge()
    return wrapper.get_base_layer()


def _fit_vocabulary(checkpoint: Checkpoint, saved: dict[str, torch.Tensor]) -> None:
    """Resize the embedding to the one saved with the adapter, which may have added tokens."""
    module = checkpoint.module
    names = {child: name for name, child in module.named_modules()}

    def saved_matrix(layer: Any) -> torch.Tensor | None:
        stem = f"base_model.model.{names[layer]}"
        endings = ("weight", "base_layer.weight", "token_adapter.base_layer.weight")
        return next((saved[f"{stem}.{x}"] for x in endings if f"{stem}.{x}" in saved), None)

    embedding, head = module.get_input_embeddings(), module.get_output_embeddings()
    rows = saved_matrix(embedding)
    if rows is None or len(rows) == len(embedding.weight):
        return
    head_is_known = saved_matrix(head) is not None or head.weight is embedding.weight
    module.resize_token_embeddings(len(rows), mean_resizing=False)
    with torch.no_grad():  # A tied head has no saved copy of its own, and follows this one.
        module.get_input_embeddings().weight.copy_(rows)
    if not head_is_known:
        checkpoint.drop_head("its adapter adds tokens to the embedding alone")
