import copy
import gc
import weakref
from pathlib import Path

import pytest
import torch
import transformers

from engine import ProbeConfig
from engine.core.errors import InputError
from engine.model.gradients import loss_gradients
from engine.model.live import live_model
from engine.model.opening import reopen_model
from engine.model.sizes import model_sizes, sizes_of
from tests.engine.model.conftest import IDS, assert_same_model, opened, with_lora
from tests.tiny import reference

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # Advice from peft on the fixtures.


def loaded(folder, auto=transformers.AutoModelForCausalLM, **options):
    """As a user loads it: with gradients, and with Transformers' default attention."""
    return auto.from_pretrained(folder, **options), reference(folder)[1]


def everything(module, tokenizer):
    """All that a caller could notice about a model and its tokenizer."""
    tensors = [*module.parameters(), *module.buffers()]
    return {
        "modules": [(name, id(x), type(x), x.training) for name, x in module.named_modules()],
        "attributes": [sorted(vars(x)) for x in module.modules()],
        "hooks": [(*x._forward_hooks, *x._forward_pre_hooks) for x in module.modules()],
        "tensors": [(id(x), x.data_ptr(), x.stride(), x.requires_grad, x.grad) for x in tensors],
        "values": [x.tolist() for x in tensors],
        "config": (module.config.to_dict(), module.config._attn_implementation),
        "tokenizer": (repr(tokenizer), tokenizer.backend_tokenizer.to_str()),
        "random": torch.get_rng_state().tolist(),
    }


def copied_weights(model, module):
    own = {x.untyped_storage().data_ptr() for x in module.parameters()}
    used = [*model.bridge.parameters(), *model.bridge.original_model.parameters()]
    return {x for x in used if x.untyped_storage().data_ptr() not in own}


def train_one_step(module):
    optimiser = torch.optim.SGD([x for x in module.parameters() if x.requires_grad], lr=0.1)
    with torch.random.fork_rng():
        module(IDS, labels=IDS).loss.backward()
    assert all(x.grad is not None for x in optimiser.param_groups[0]["params"])
    optimiser.step()


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "llama", "falcon"])
def test_a_model_in_training_is_shared_and_left_as_it_was(tiny, family, lora):
    module, tokenizer = loaded(tiny(family))
    if lora:
        module = with_lora(module, lora_dropout=0.5)
    plain, calls = copy.deepcopy(module), []
    module.train().gradient_checkpointing_enable()
    module.get_input_embeddings().register_forward_hook(lambda *_: calls.append(1))
    tokenizer("A text", truncation=True, max_length=2)
    before = everything(module, tokenizer)

    model = live_model(module, tokenizer)
    assert_same_model(model, plain)
    assert loss_gradients(model, IDS, IDS >= 0, IDS.flatten(), [("resid_post", 0)])[1][0].any()
    assert len(next(model.encode(["A much longer text"]))) > 2
    assert not copied_weights(model, module)
    assert everything(module, tokenizer) == before
    assert not calls and "hooks" in model.notes[0]

    assert live_model(module, tokenizer).key == model.key
    train_one_step(module)
    assert calls and live_model(module, tokenizer).key != model.key


def test_wrappers_and_patched_forwards_are_seen_through(tiny):
    module, tokenizer = loaded(tiny("gpt_neox"))
    weights = live_model(module, tokenizer).weights
    module.forward = torch.autocast("cpu")(module.forward)  # As a trainer leaves it.
    module.gpt_neox.layers[1] = torch.compile(module.gpt_neox.layers[1])
    model = live_model(torch.compile(module), tokenizer)
    assert_same_model(model, reference(tiny("gpt_neox"))[0])
    assert model.name == Path(tiny("gpt_neox")).name + " (loaded)"
    assert (model.weights, model.notes) == (weights, [])
    assert sizes_of(model.settings) == model_sizes(tiny("gpt_neox"), None)
    with pytest.raises(InputError, match="model=m, tokenizer=t"):
        reopen_model(model.name, None, weights, ProbeConfig())


def test_half_precision_stays(tiny):
    module, tokenizer = loaded(tiny("llama"), dtype=torch.bfloat16, attn_implementation="eager")
    model = live_model(module, tokenizer)
    assert model.dtype == "bfloat16" and not copied_weights(model, module)
    assert_same_model(model, module, tolerance=0.05)


def test_the_identity_follows_adapters_config_and_tokenizer(tiny):
    module, tokenizer = loaded(tiny())
    module = with_lora(module, target_modules=["wte", "c_attn"], modules_to_save=["ln_f"])
    before = everything(module, tokenizer)
    model = live_model(module, tokenizer)
    assert len(copied_weights(model, module)) == 1 and "transformer.wte" in model.notes[-1]
    assert everything(module, tokenizer) == before
    assert_same_model(model, module)
    seen = {model.weights}
    with module.disable_adapter():
        model = live_model(module, tokenizer)
    assert_same_model(model, reference(tiny())[0])
    assert not copied_weights(model, module) and not model.notes
    seen.add(model.weights)
    module.config.bos_token_id = 5
    seen.add(live_model(module, tokenizer).weights)
    tokenizer.add_tokens(["<new>"])
    assert len(seen | {live_model(module, tokenizer).weights}) == 4


@pytest.mark.parametrize(
    "auto", [transformers.AutoModel, transformers.AutoModelForSequenceClassification]
)
def test_a_model_without_a_head_gives_states_alone(tiny, auto):
    model = live_model(*loaded(tiny("gpt_neox"), auto))
    assert_same_model(model, reference(tiny("gpt_neox"))[0], head=False)
    with pytest.raises(InputError, match="no language-model head"):
        model.logits(IDS)


def test_what_cannot_serve_is_refused_and_left_as_it_was(tiny):
    module, tokenizer = loaded(tiny())
    masked = transformers.AutoModelForMaskedLM
    encoder = masked.from_pretrained(tiny("bert", auto=masked))
    broken = copy.deepcopy(module)
    broken.transformer.h[1].mlp.c_fc = torch.nn.Linear(3, 3)
    for given, cause in ((encoder, "not a causal"), (broken, "cannot be loaded")):
        before = everything(given, tokenizer)
        with pytest.raises(InputError, match=cause):
            live_model(given, tokenizer)
        assert everything(given, tokenizer) == before
    with pytest.raises(InputError, match="pass its Transformers tokenizer"):
        live_model(module, None)
    with pytest.raises(InputError, match="not a Linear"):
        live_model(torch.nn.Linear(2, 2), tokenizer)
    module.transformer.h[2].to("meta")
    with pytest.raises(InputError, match="on one device"):
        live_model(module, tokenizer)


def test_nothing_keeps_a_live_model_or_the_one_before_it(tiny):
    earlier = weakref.ref(opened(tiny()).bridge.original_model)
    model = live_model(*loaded(tiny("gpt_neox")))
    assert earlier() is None
    bridge = weakref.ref(model.bridge.original_model)
    del model
    gc.collect()
    assert bridge() is None
