import shutil

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from engine import ProbeConfig
from engine.core.errors import InputError
from engine.model.opening import reopen_model
from engine.model.sizes import model_sizes
from engine.model.source import fingerprint
from tests.engine.model.conftest import IDS, assert_same_model, opened, with_lora
from tests.tiny import GATED, reference, save_tiny

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # Advice from peft on the fixtures.


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("gpt2", {}),
        ("gpt2", {"target_modules": ["wte", "c_attn"]}),  # The tied head must not change with it.
        ("gpt2", {"target_modules": ["lm_head"]}),
        ("gpt_neox", {"modules_to_save": ["lm_head", "embed_in", "final_layer_norm"]}),
        ("gpt_neox", {"use_dora": True, "bias": "all"}),
        ("llama", {"use_rslora": True, "trainable_token_indices": IDS[0].unique().tolist()}),
        ("phi3", {}),
        ("mixtral", {}),
    ],
)
def test_an_adapter_alone_equals_plain_peft(tiny, tmp_path, family, settings):
    base = tiny(family, **GATED) if family == "phi3" else tiny(family)
    adapted = with_lora(reference(base)[0], **settings)
    adapted.save_pretrained(tmp_path / "adapter")
    model = opened(tmp_path / "adapter")
    assert_same_model(model, adapted)
    assert model.notes == [f"The adapter {tmp_path / 'adapter'} was applied to {base}."]
    assert model_sizes(str(tmp_path / "adapter"), None) == model_sizes(base, None)


def test_an_adapter_beside_weights_is_applied_to_them_once(tiny, tmp_path):
    folder = save_tiny(tmp_path / "both", "gpt_neox", seed=1)
    plain_weights = fingerprint(folder, None)
    adapted = with_lora(reference(folder)[0])
    adapted.peft_config["default"].base_model_name_or_path = tiny("gpt_neox")
    adapted.save_pretrained(folder)
    assert_same_model(opened(folder), adapted)
    assert opened(folder).weights != plain_weights
    hash_of_all_files = opened(folder).weights.split("+")[0]
    with pytest.raises(InputError, match="without its adapter"):
        reopen_model(folder, None, hash_of_all_files, ProbeConfig())


def test_the_identity_covers_the_adapter_and_its_base(tmp_path):
    base, adapter = save_tiny(tmp_path / "base"), str(tmp_path / "adapter")
    with_lora(reference(base)[0]).save_pretrained(adapter)
    seen = [fingerprint(adapter, None)]
    with_lora(reference(base)[0], r=3).save_pretrained(adapter)
    seen.append(fingerprint(adapter, None))
    assert reopen_model(adapter, None, seen[1], ProbeConfig()).weights == seen[1]
    save_tiny(base, seed=1)
    assert len({*seen, fingerprint(adapter, None)}) == 3
    with pytest.raises(InputError, match="have changed"):
        reopen_model(adapter, None, seen[1], ProbeConfig())
    shutil.rmtree(base)
    with pytest.raises(InputError, match=r"is an adapter for .*base\. There is no model folder"):
        opened(adapter)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_an_adapter_brings_its_added_tokens(tiny, tmp_path, family):
    plain, tokenizer = reference(tiny(family))
    tokenizer.add_tokens([f"<new{n}>" for n in range(30)])
    plain.resize_token_embeddings(330, mean_resizing=False)
    adapted = with_lora(plain)
    adapted.save_pretrained(tmp_path / "adapter", save_embedding_layers=True)
    tokenizer.save_pretrained(tmp_path / "adapter")
    model = opened(tmp_path / "adapter")
    assert_same_model(model, adapted)
    assert list(model.encode(["<new29>"])) == [[329]]


@pytest.mark.parametrize(
    ("auto", "task"),
    [
        (transformers.AutoModelForSequenceClassification, "SEQ_CLS"),
        (transformers.AutoModel, "FEATURE_EXTRACTION"),
    ],
)
def test_an_adapter_for_another_task_gives_states_and_no_logits(tiny, tmp_path, auto, task):
    adapted = with_lora(auto.from_pretrained(tiny("llama"), pad_token_id=0), task_type=task)
    adapted.save_pretrained(tmp_path / "adapter")
    model = opened(tmp_path / "adapter")
    assert_same_model(model, adapted, head=False)
    with pytest.raises(InputError, match="another task"):
        model.logits(IDS)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: {k: v for k, v in w.items() if "h.1.mlp.c_fc" not in k}, "missing.*h.1.mlp"),
        (lambda w: w | {k.replace("h.2", "h.3"): v.clone() for k, v in w.items()}, "not fit.*h.3"),
    ],
)
def test_an_adapter_that_does_not_match_its_base_is_refused(tiny, tmp_path, change, message):
    with_lora(reference(tiny())[0]).save_pretrained(tmp_path / "adapter")
    file = tmp_path / "adapter" / "adapter_model.safetensors"
    save_file(change({k: v.clone() for k, v in load_file(file).items()}), file)
    with pytest.raises(InputError, match=message):
        opened(tmp_path / "adapter").logits(IDS)


def test_a_learned_prompt_is_refused(tiny, tmp_path):
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    with torch.random.fork_rng():
        peft.get_peft_model(reference(tiny())[0], config).save_pretrained(tmp_path / "prompt")
    with pytest.raises(InputError, match="PROMPT_TUNING"):
        opened(tmp_path / "prompt").logits(IDS)
