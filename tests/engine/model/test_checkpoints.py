import json
import shutil
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import torch
import transformers
import xxhash
from safetensors.torch import load_file, save_file

from engine import ProbeConfig
from engine.core.errors import InputError
from engine.model import boot, opening
from engine.model.live import live_model
from engine.model.sizes import model_sizes
from engine.model.source import fingerprint
from tests.engine.model.conftest import IDS, assert_same_model, opened
from tests.tiny import GATED, SIZES, reference, save_tiny


@pytest.fixture
def folder(tiny, tmp_path):
    return Path(shutil.copytree(tiny("gpt_neox"), tmp_path / "model"))


def rewrite(folder, change):
    file = folder / "model.safetensors"
    save_file(change({k: v.clone() for k, v in load_file(file).items()}), file, {"format": "pt"})


def doubled(weights):
    return {name: 2 * weight for name, weight in weights.items()}


def test_a_multimodal_model_starts_no_program_and_reads_text(tiny, tmp_path, no_programs):
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = transformers.Gemma3Config(
        text_config=SIZES | GATED | {"head_dim": 8},
        vision_config=vision | {"num_attention_heads": 2, "image_size": 8, "patch_size": 4},
        mm_tokens_per_image=4,
    )
    plain = transformers.Gemma3ForConditionalGeneration(config).eval()
    plain.save_pretrained(tmp_path / "gemma")
    reference(tiny())[1].save_pretrained(tmp_path / "gemma")
    assert_same_model(opened(tmp_path / "gemma"), plain)
    plain.config.architectures = None  # As before it was saved.
    assert_same_model(live_model(plain, reference(tiny())[1]), plain)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: {f"_orig_mod.{k}": v for k, v in w.items()}, "missing.*embed_in.*_orig_mod"),
        (
            lambda w: {k: v for k, v in w.items() if "1.mlp.dense_h_to_4h.bias" not in k},
            r"missing.*layers\.1\.mlp\.dense_h_to_4h\.bias",
        ),
        (lambda w: w | {"gpt_neox.final_layer_norm.bias": torch.ones(5)}, "shapes.*final_layer"),
        (lambda w: w | {"gpt_neox.layers.3.mlp.bias": torch.ones(5)}, r"explain.*layers\.3"),
    ],
)
def test_weights_that_do_not_match_the_config_are_refused_by_name(folder, change, message):
    rewrite(folder, change)
    with pytest.raises(InputError, match=message):
        opened(folder).read(IDS, "resid_post", [0])


def test_old_constants_and_a_value_head_do_no_harm(folder):
    plain = reference(shutil.copytree(folder, folder.with_name("plain")))[0]
    extra = ("gpt_neox.layers.0.attention.masked_bias", "v_head.summary.weight")
    rewrite(folder, lambda weights: weights | {name: torch.ones(1) for name in extra})
    model = opened(folder)
    assert_same_model(model, plain)
    assert model.notes == [f"These weights of {folder} are not used: v_head.summary.weight."]


@pytest.mark.parametrize(
    ("family", "auto"),
    [
        ("gpt_neox", transformers.AutoModel),
        ("gpt_neox", transformers.AutoModelForSequenceClassification),
        (
            "gpt2",
            transformers.AutoModelForSequenceClassification,
        ),  # Tied, so none is missing.
    ],
)
def test_without_a_head_states_are_read_and_logits_refused(tmp_path, family, auto, context):
    folder = save_tiny(tmp_path / "model", family, auto=auto)
    model = opened(folder)
    assert model.shape(context.cache).n_layers == 3
    assert_same_model(model, transformers.AutoModel.from_pretrained(folder), head=False)
    for use in (lambda: model.head, lambda: model.logits(IDS)):
        with pytest.raises(InputError, match="no language-model head"):
            use()


def test_a_token_without_an_embedding_is_named(folder):
    tokenizer = reference(folder)[1]
    tokenizer.add_tokens([f"<new{n}>" for n in range(40)])
    tokenizer.save_pretrained(folder)
    model = opened(folder)
    assert list(model.encode(["<new0>"])) == [[300]]
    with pytest.raises(InputError, match="no embedding for the token <new39>"):
        list(model.encode(["a <new39> b"]))
    with pytest.raises(InputError, match="<new20>"):
        model.read(torch.tensor([[1, 320]]), "resid_post", [0])


def test_a_folder_has_no_revisions(tiny):
    for use in (opened, fingerprint, model_sizes):
        with pytest.raises(InputError, match="is a folder") as refusal:
            use(tiny(), "step1000")
        assert refusal.value.field == "revision"


def test_a_folders_fingerprint_is_the_one_that_stored_runs_hold(folder):
    (folder / "README.md").write_text("Not part of the model.")
    files = [file for file in sorted(folder.iterdir()) if file.suffix != ".md"]
    parts = [file.name.encode() + xxhash.xxh3_128_digest(file.read_bytes()) for file in files]
    assert fingerprint(str(folder), None) == xxhash.xxh3_128_hexdigest(b"".join(parts))


def test_a_follow_up_gets_the_recorded_weights_or_none(folder):
    first = opened(folder)
    assert opening.reopen_model(str(folder), "main", first.weights, ProbeConfig()) is first
    rewrite(folder, doubled)
    with pytest.raises(InputError, match="have changed"):
        opening.reopen_model(str(folder), None, first.weights, ProbeConfig())


@pytest.mark.parametrize("when", ["before", "during", "during, and put back"])
def test_weights_that_change_while_loading_stop_the_run(folder, context, monkeypatch, when):
    model, load = opened(folder), boot.load_checkpoint
    original = (folder / "model.safetensors").read_bytes()

    def overwritten(*arguments):
        rewrite(folder, doubled)
        checkpoint = load(*arguments)
        if when == "during, and put back":
            (folder / "model.safetensors").write_bytes(original)
        return checkpoint

    if when == "before":
        rewrite(folder, doubled)
    else:
        monkeypatch.setattr(boot, "load_checkpoint", overwritten)
    with pytest.raises(InputError, match="changed while it was loading"):
        model.shape(context.cache)
    assert not list(context.cache.folder.rglob("*.safetensors"))


def test_writing_to_the_file_later_does_not_reach_the_loaded_weights(folder):
    model, file = opened(folder), folder / "model.safetensors"
    before, size = model.logits(IDS), file.stat().st_size
    with file.open("r+b") as stream:
        stream.seek(size // 2)
        stream.write(bytes(size // 2))
    assert torch.equal(model.logits(IDS), before)


@pytest.mark.parametrize("fault", [None, "wrong numbers", "no kernel"])
def test_an_accelerator_is_used_only_if_it_agrees_with_the_cpu(folder, monkeypatch, fault):
    def move(module, device):
        if fault == "no kernel":
            raise NotImplementedError("The operator is not implemented for this device.")
        if fault == "wrong numbers":
            module.gpt_neox.layers[1].mlp.dense_4h_to_h.weight.data *= 1.5

    plain = reference(folder)[0]
    accelerator = torch.device("cpu", 0)  # Not equal to the CPU's own name, so weights "move".
    monkeypatch.setattr(opening, "choose_device", lambda _: accelerator)
    monkeypatch.setattr(transformers.PreTrainedModel, "to", move)
    model = opened(folder)
    assert_same_model(model, plain)
    if fault is None:
        assert model.device == accelerator and not model.notes
        return
    assert model.device == torch.device("cpu") and opened(folder) is model
    assert len(model.notes) == 1 and "The CPU was used instead" in model.notes[0]
    with pytest.raises(InputError, match="on cpu:0") as refusal:
        opened(folder, device="mps")
    assert refusal.value.field == "device"


def test_a_model_that_the_bridge_does_not_reproduce_is_refused(tiny):
    plain, tokenizer = reference(tiny("gpt_neox"))
    attention = plain.gpt_neox.layers[0].attention

    class Silent(type(attention)):
        """The bridge computes attention itself, so it never runs this."""

        def forward(self, states, **_):
            return torch.zeros_like(states), None

    attention.__class__ = Silent
    with pytest.raises(InputError, match="does not reproduce"):
        live_model(plain, tokenizer)


def test_an_earlier_model_is_freed_before_the_next_loads(tiny, folder, monkeypatch):
    assert opened(folder).head.weight.any()
    earlier = weakref.ref(opened(folder).bridge.original_model.get_input_embeddings().weight)
    alive, load = [], boot.load_checkpoint
    monkeypatch.setattr(boot, "load_checkpoint", lambda *x: alive.append(earlier()) or load(*x))
    opened(tiny()).logits(IDS)
    assert alive == [None]


def test_a_nested_read_leaves_the_outer_hook(tiny):
    model = opened(tiny())
    with model.hooked("resid_post", {0: torch.zeros_like}):
        first, second = (model.read(IDS, "resid_post", [0])[0] for _ in range(2))
    assert not first.any() and not second.any()
    assert model.read(IDS, "resid_post", [0])[0].any()


PROCESS = """
import json, logging, os, random, sys, warnings
import numpy, torch, transformers
from engine import ProbeConfig
from engine.model.opening import open_model

def state():
    return {
        "random": [random.getstate(), torch.get_rng_state().tolist()],
        "numpy": repr(numpy.random.get_state()),
        "environment": dict(os.environ),
        "warnings": list(warnings.filters),
        "logging": [logging.root.level, *logging.root.handlers],
        "verbosity": transformers.logging.get_verbosity(),
        "progress": transformers.logging.is_progress_bar_enabled(),
        "torch": [torch.is_grad_enabled(), torch.get_default_dtype(), torch.get_num_threads()],
    }

config = ProbeConfig()
before = state()
model = open_model(sys.argv[1], None, config)
model.head(*model.read(torch.tensor(list(model.encode(["Some text"]))), "resid_post", [1]))
print(json.dumps([name for name, value in state().items() if value != before[name]]))
"""


def test_the_first_load_changes_nothing_global(tiny):
    done = subprocess.run([sys.executable, "-c", PROCESS, tiny()], capture_output=True, check=True)
    assert json.loads(done.stdout) == []
