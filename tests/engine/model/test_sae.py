import json

import pytest
import torch
from safetensors.torch import save_file

from engine.analyses.probes.inputs.sae import read_sae
from engine.core.errors import InputError
from tests.engine.model.conftest import opened

STATES = 1 + torch.randn(7, 32, generator=torch.Generator().manual_seed(1))
HOOK = "blocks.2.hook_resid_pre"


@pytest.fixture
def sae(tiny, tmp_path, context):
    """sae(vectors, **config) gives a random autoencoder as it is read, and its weights."""

    def build(vectors=("b_enc",), family="gpt2", **config):
        draw = torch.Generator().manual_seed(0)
        shapes = {"W_enc": (32, 50), "W_dec": (50, 32), "b_dec": (32,)}
        shapes |= dict.fromkeys(vectors, (50,))
        weights = {name: 0.3 * torch.randn(shape, generator=draw) for name, shape in shapes.items()}
        save_file(weights, tmp_path / "sae_weights.safetensors")
        (tmp_path / "cfg.json").write_text(json.dumps({"hook_name": HOOK} | config))
        model = opened(tiny(family))
        return read_sae(tmp_path, model.shape(context.cache), model.device), weights

    return build


@pytest.mark.parametrize(
    ("config", "family", "centred"),
    [
        ({"sae_lens_training_version": "3.0.0"}, "gpt2", True),
        ({"sae_lens_training_version": "3.9.2", "model_from_pretrained_kwargs": {}}, "gpt2", True),
        ({"sae_lens_version": "3.19.1"}, "gpt2", True),
        ({"metadata": {"sae_lens_training_version": "3.2.0"}}, "gpt2", True),
        ({"hook_point": HOOK}, "gpt2", True),
        ({"model_from_pretrained_kwargs": {"center_writing_weights": True}}, "gpt2", True),
        ({"sae_lens_training_version": "3.19.2"}, "gpt2", False),
        ({"sae_lens_training_version": None, "sae_lens_version": "3.2.0"}, "gpt2", False),
        ({"sae_lens_training_version": "3.0.0"}, "llama", False),
        ({}, "gpt2", False),
    ],
)
def test_states_are_centred_where_saelens_centred_them(sae, config, family, centred):
    read, w = sae(family=family, **config)
    states = STATES - STATES.mean(1, keepdim=True) if centred else STATES
    expected = ((states - w["b_dec"]) @ w["W_enc"] + w["b_enc"]).relu()
    torch.testing.assert_close(read.encoder(STATES), expected)


@pytest.mark.parametrize(
    ("kind", "vectors"),
    [
        ("standard", ("b_enc", "threshold")),
        ("topk", ("b_enc", "threshold")),
        ("jumprelu", ("b_enc", "threshold", "r_mag")),
    ],
)
def test_a_tensor_that_the_config_does_not_explain_is_refused(sae, kind, vectors):
    with pytest.raises(InputError, match=f"{kind} autoencoder, which has no {vectors[-1]}"):
        sae(vectors, architecture=kind, k=5)


def test_a_scaling_factor_scales_the_decoder(sae):
    read, w = sae(("b_enc", "finetuning_scaling_factor"))
    expected = w["W_dec"] * w["finetuning_scaling_factor"][:, None]
    torch.testing.assert_close(read.decoder, expected)
