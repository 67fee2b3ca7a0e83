"""A model that the caller has already loaded, studied in place."""

from typing import Any

from engine.core.errors import InputError
from engine.model.model import SAME_WEIGHTS, Model
from engine.model.opening import forget_model
from engine.model.process import process_unchanged
from engine.model.sizes import Sizes, sizes_of
from engine.model.source import LIVE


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
    model = Model(checkpoint.name, weights, embedding.device, dtype, lambda _: bridge)
    _ = model.bridge  # Brings its notes.
    return model


def live_sizes(model: Model) -> Sizes:
    """The sizes of a model that is loaded, for an estimate."""
    return sizes_of(model.bridge.original_model.config.to_dict())
