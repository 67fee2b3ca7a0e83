"""Loading a model's files with Transformers, such that every weight comes from those files."""

import contextlib
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import torch
from transformer_lens.model_bridge.sources.transformers.helpers import (
    get_hf_model_class_for_architecture,
)
from transformer_lens.utilities.hf_utils import autotokenizer_with_special_token_compat
from transformers import AutoConfig

from engine.core.errors import InputError
from engine.model.families import causal_family
from engine.model.hub import HubUnreachableError
from engine.model.source import WEIGHTS, Repository, Source

TOKENIZER_CONFIG = "tokenizer_config.json"
TASK_HEAD = re.compile(r"(^|\.)(score|classifier|qa_outputs)\.")
TASK_CLASS = re.compile(r"Classification$|ForQuestionAnswering$")
# Old checkpoints hold these constants, which today's modules compute.
CONSTANT = re.compile(
    r"\.(masked_bias|causal_mask|inv_freq|position_ids|(attn|attention)\.bias|embed_positions.*)$"
)
OTHER_TASK = "it was trained for another task, such as classification"


@dataclass
class Checkpoint:
    """A Transformers causal model that is ours to change, with its tokenizer."""

    name: str
    module: Any
    tokenizer: Any
    no_head: str | None = None  # Why its logits mean nothing, if they do not.
    notes: list[str] = field(default_factory=list)

    def drop_head(self, reason: str) -> None:
        """Mark the head as unusable, and put the embedding there so that no weight is random."""
        self.no_head = reason
        embedding = self.module.get_input_embeddings().weight
        head = torch.nn.Linear(embedding.shape[1], len(embedding), bias=False, device="meta")
        head.weight = embedding
        self.module.set_output_embeddings(head)


def load_checkpoint(source: Source, dtype: torch.dtype) -> Checkpoint:
    """The source's base model, on the CPU and without its adapter."""
    base = source.base
    config = AutoConfig.from_pretrained(_path(base), revision=base.commit, trust_remote_code=False)
    family = causal_family(source.name, config)
    base.require_one(WEIGHTS)  # Transformers would report an outage as a missing file.
    for_other_task = any(TASK_CLASS.search(name) for name in config.architectures or ())
    options = {"config": config, "dtype": dtype, "attn_implementation": "eager"}
    family.prepare_loading(base.name, options)
    if base.is_adapter:  # Transformers would add the adapter, and report on its weights alone.
        options["adapter_kwargs"] = {"subfolder": ".no-adapter"}
    loader = get_hf_model_class_for_architecture(family.cfg.architecture)
    module, report = loader.from_pretrained(
        _path(base),
        revision=base.commit,
        trust_remote_code=False,
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # They are listed in the report, and refused below.
        **options,
    )
    if not base.commit:
        _leave_files(module)
    checkpoint = Checkpoint(source.name, module, _load_tokenizer(source))
    _check_report(checkpoint, base.name, report)
    if for_other_task:
        checkpoint.drop_head(OTHER_TASK)
    return checkpoint


def listed(names: Collection[str]) -> str:
    """The first three names, and how many follow."""
    first = ", ".join(sorted(names)[:3])
    return first if len(names) <= 3 else f"{first} and {len(names) - 3} more"


def _path(repository: Repository) -> str:
    return repository.name if repository.commit else str(repository.folder)


def _load_tokenizer(source: Source) -> Any:
    """The adapter's tokenizer if it has one, since it may add tokens, and else the base's."""
    home = source.base
    if source.adapter and source.adapter.file(TOKENIZER_CONFIG):
        home = source.adapter
    with contextlib.suppress(HubUnreachableError):
        home.file(TOKENIZER_CONFIG)  # In an outage, Transformers would go on without it.
    try:
        return autotokenizer_with_special_token_compat(
            _path(home), revision=home.commit, trust_remote_code=False
        )
    except (ValueError, TypeError) as error:
        if "trust_remote_code" in str(error):
            raise
        message = f"{home.name} has no tokenizer that loads. Save one into the same folder."
        raise InputError(message, "model") from error


def _leave_files(module: Any) -> None:
    """Copy weights that are mapped from their file, which a later save would change under us."""
    for tensor in (*module.parameters(), *module.buffers()):
        if not tensor.untyped_storage().resizable():
            tensor.data = tensor.data.clone()


def _check_report(checkpoint: Checkpoint, name: str, report: dict[str, Any]) -> None:
    """Refuse weights that are absent, misshapen or left over, unless only the head is at fault."""
    module = checkpoint.module
    body = (module.base_model_prefix, *dict(module.base_model.named_children()))

    def in_body(keys: Collection[str]) -> set[str]:
        return {key for key in keys if key.split(".")[0] in body}

    missing = set(report["missing_keys"])
    misshapen = {key for key, *_ in report["mismatched_keys"]}
    unused = {key for key in report["unexpected_keys"] if not CONSTANT.search(key)}
    if in_body(missing):
        message = f"{name} is missing weights, which would be random: {listed(missing)}."
        if unused:
            message += f" It has others that the model does not know: {listed(unused)}."
        raise InputError(message, "model")
    if misshapen:
        message = f"{name} has weights of other shapes than its config.json says"
        raise InputError(f"{message}: {listed(misshapen)}.", "model")
    if extra := in_body(unused):
        message = f"{name} has weights that its config.json does not explain"
        raise InputError(f"{message}: {listed(extra)}.", "model")
    if any(TASK_HEAD.search(key) for key in unused):
        checkpoint.drop_head(OTHER_TASK)
    elif missing:
        checkpoint.drop_head(f"it is missing {listed(missing)}")
    if unused:
        checkpoint.notes.append(f"These weights of {name} are not used: {listed(unused)}.")
