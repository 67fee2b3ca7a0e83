"""A model that the caller has already loaded, studied in place."""

from pathlib import Path
from typing import Any

from engine.core.config import ModelConfig, RunConfig
from engine.core.errors import InputError
from engine.model.model import SAME_WEIGHTS, Model
from engine.model.opening import forget_model, open_model
from engine.model.process import process_unchanged
from engine.model.source import LIVE, LOADED, is_name


def given_model(model: Any, tokenizer: Any, placement: RunConfig) -> Model:
    """A model as a Python caller gives it: a name, a folder, or a loaded one and its tokenizer."""
    if not is_name(model, tokenizer):
        return live_model(model, tokenizer)
    return open_model(ModelConfig(model=model).model, None, placement)


def live_model(module: Any, tokenizer: Any) -> Model:
    """A loaded Transformers or PEFT model, on its own device and in its own dtype.

    The result shares the module's weights and changes nothing of it. Its identity is that of the
    weights now, so make a new one after any training.
    """
    forget_model()
    with process_unchanged():
        from engine.model.boot import build_bridge, explained, free_earlier_models
        from engine.model.clone import checkpoint_hash, clone_checkpoint

        free_earlier_models()
        with explained("This model"):
            checkpoint = clone_checkpoint(module, tokenizer)
            embedding = checkpoint.module.get_input_embeddings().weight
            dtype = str(embedding.dtype).removeprefix("torch.")
            if dtype not in SAME_WEIGHTS:
                message = f"{checkpoint.name} is in {dtype}, not in {', '.join(SAME_WEIGHTS)}."
                raise InputError(message, "model")
            weights = LIVE + checkpoint_hash(checkpoint)
            bridge = build_bridge(checkpoint, embedding.device, keep_fused=True)
    name = Path(checkpoint.name).name + LOADED
    model = Model(name, weights, embedding.device, dtype, lambda _: bridge)
    _ = model.bridge  # Brings its notes.
    return model
