"""Tiny random models with a real tokenizer, saved as a user's folder would be."""

import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

from engine.paths import BUNDLED

BOS = "<|endoftext|>"
N_TOKENS = 300
N_ROWS = 320  # More embedding rows than tokens, as in Pythia.
SIZES = {
    "vocab_size": N_ROWS,
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "max_position_embeddings": 128,
    "bos_token_id": 0,
    "eos_token_id": 0,
    "pad_token_id": None,
    "initializer_range": 0.15,
}
GATED = {"intermediate_size": 48, "num_key_value_heads": 2}
FAMILIES = {
    "gpt2": {},
    "gpt_neox": {"intermediate_size": 64},
    "llama": GATED,
    "qwen2": GATED,
    "gemma2": GATED | {"head_dim": 8, "final_logit_softcapping": 3.0, "sliding_window": 8},
    "opt": {"ffn_dim": 64, "word_embed_proj_dim": 32, "init_std": 0.15},
    "phi": {"intermediate_size": 64},
    "bloom": {},
    "granite": GATED | {"logits_scaling": 2.0},
    "mixtral": GATED | {"num_local_experts": 2},
}


def save_tiny(folder, family="gpt2", seed=0, padding_side="right", auto=None, **changes):
    bpe = ByteLevelBPETokenizer()
    text = (BUNDLED / "labelled" / "sentiment.csv").read_text()
    bpe.train_from_iterator([text], N_TOKENS, special_tokens=[BOS], show_progress=False)
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=bpe._tokenizer, bos_token=BOS, eos_token=BOS, padding_side=padding_side
    ).save_pretrained(folder)
    config = transformers.AutoConfig.for_model(family, **SIZES | FAMILIES.get(family, {}) | changes)
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(seed)
        model = (auto or transformers.AutoModelForCausalLM).from_config(config)
        for parameter in model.parameters():
            if parameter.ndim == 1:  # Norms that are not the identity, biases that are not zero.
                parameter += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return str(folder)


def reference(folder):
    """The same weights in plain Transformers: the oracle for everything read through the bridge."""
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )
    return model.requires_grad_(False), transformers.AutoTokenizer.from_pretrained(folder)
