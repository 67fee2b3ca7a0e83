import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from engine.core.errors import InputError, LayerscopeError
from engine.numerics import kernels
from tests.engine.model.conftest import IDS, opened
from tests.tiny import FAMILIES, reference, save_tiny

ABSENT = {
    ("mixtral", "mlp_post"),
    ("gpt_neox", "resid_mid"),
    ("phi", "resid_mid"),
    ("phi", "mlp_normalized"),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_states_equal_those_of_transformers(tiny, family, context, monkeypatch):
    monkeypatch.setattr(kernels, "SMALLEST_PRODUCT", 0)
    model = opened(tiny(family))
    expected = reference(tiny(family))[0](IDS, output_hidden_states=True).hidden_states[:3]
    torch.testing.assert_close(
        model.read(IDS, "resid_post", [-1, 0, 1]), list(expected), atol=1e-4, rtol=1e-4
    )
    for site, widths in model.shape(context.cache).widths.items():
        if (family, site) in ABSENT:
            assert widths == [0, 0, 0]
        else:
            assert model.read(IDS, site, [2])[0].shape == (3, 12, widths[2])


@pytest.mark.parametrize(
    ("family", "projection"),
    [
        ("gpt2", "transformer.h.1.mlp.c_proj"),
        ("gpt_neox", "gpt_neox.layers.1.mlp.dense_4h_to_h"),
        ("llama", "model.layers.1.mlp.down_proj"),
    ],
)
def test_sites_are_what_their_names_say(tiny, family, projection):
    plain, seen = reference(tiny(family))[0], []
    plain.get_submodule(projection).register_forward_hook(lambda _, i, o: seen.extend([i[0], o]))
    plain(IDS)
    model = opened(tiny(family))
    neurons, mlp, attention = (
        model.read(IDS, s, [1])[0] for s in ("mlp_post", "mlp_out", "attn_out")
    )
    before, after = model.read(IDS, "resid_post", [0, 1])
    torch.testing.assert_close(
        [neurons, mlp, before + attention + mlp], [*seen, after], atol=1e-4, rtol=1e-4
    )


def test_reading_runs_no_later_block_and_no_head(tiny):
    model, calls = opened(tiny()), []
    later = (model.bridge.blocks[1].mlp.out, model.bridge.blocks[2], model.bridge.unembed)
    handles = [module.register_forward_hook(lambda *_: calls.append(1)) for module in later]
    model.read(IDS, "mlp_post", [0, 1])
    for handle in handles:
        handle.remove()
    assert not calls


def test_a_half_precision_checkpoint_runs_in_float32_and_a_nan_names_its_layer(tmp_path):
    folder = Path(save_tiny(tmp_path / "model", dtype="float16"))
    assert opened(folder).bridge.W_U.dtype == torch.float32
    weights = load_file(folder / "model.safetensors")
    weights["transformer.h.1.mlp.c_fc.bias"][0] = torch.nan
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(LayerscopeError, match="NaN or infinity at layer 1"):
        opened(folder).read(IDS, "resid_post", [0, 1, 2])


def test_remote_code_is_never_run(tiny, tmp_path, context):
    folder = Path(shutil.copytree(tiny(), tmp_path / "remote"))
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="never runs"):
        opened(folder).shape(context.cache)
    assert not (tmp_path / "ran").exists()


def test_models_that_cannot_serve_get_one_sentence(tiny, tmp_path, context):
    encoder = save_tiny(tmp_path / "bert", "bert", auto=transformers.AutoModelForMaskedLM)
    bare = shutil.copytree(tiny(), tmp_path / "bare", ignore=shutil.ignore_patterns("token*"))
    causes = {
        encoder: "not a causal",
        bare: "tokenizer",
        tmp_path: "no config.json",
        tmp_path / "typo": "no model folder at .*typo",
    }
    for folder, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            opened(folder).shape(context.cache)


@pytest.mark.parametrize("transposed", [False, True])
def test_the_fast_product_equals_torch_with_its_gradients(transposed):
    generator = torch.Generator().manual_seed(0)
    x, w, b = (torch.randn(*s, generator=generator) for s in ((4, 60, 200), (300, 200), (300,)))
    inputs = [t.requires_grad_() for t in (x, w.T.contiguous().T if transposed else w, b)]
    ours, theirs = kernels.linear(*inputs), torch.nn.functional.linear(*inputs)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    grads = (torch.autograd.grad(out.sin().sum(), inputs) for out in (ours, theirs))
    torch.testing.assert_close(*grads, atol=1e-2, rtol=1e-3)
