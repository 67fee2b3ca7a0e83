"""Edits against hooks on plain Transformers."""

import pytest
import torch

from engine import ProbeConfig
from engine.activations.batch import Batch
from engine.model.edits import Edit, Start, last_states, own_logits
from engine.model.opening import open_model
from tests.tiny import reference

TOKENS = torch.tensor([[40, 51, 62, 73], [84, 95, 16, 27]])


@pytest.fixture
def model(tiny):
    return open_model(tiny(), None, ProbeConfig())


def test_edits_change_only_their_positions_in_order_and_leave_no_hook(tiny, model):
    batch = Batch.of(model, TOKENS)
    some = torch.tensor([[0, 0, 1, 0, 0], [0, 1, 0, 0, 1]]).bool()
    edits = [batch.edit("mlp_out", 1, lambda x: 2 * x), Edit("mlp_out", 1, some, torch.abs)]
    plain, _ = reference(tiny())
    intact = plain(batch.ids).logits

    def hook(module, given, output):
        output[:, 1:] *= 2
        output[some] = output[some].abs()

    plain.transformer.h[1].mlp.register_forward_hook(hook)
    [before] = model.read(batch.ids, "resid_post", [0])
    for start in (None, Start(0, before)):
        found = model.head(last_states(model, batch.ids, edits, start))
        torch.testing.assert_close(found, plain(batch.ids).logits, atol=1e-4, rtol=0)
    torch.testing.assert_close(model.logits(batch.ids), intact, atol=1e-4, rtol=0)


@pytest.mark.parametrize("layer", [-1, 1, 2])
def test_an_edit_of_the_starting_states_equals_the_same_edit_in_a_whole_pass(model, layer):
    batch = Batch.of(model, TOKENS)
    edits = [batch.edit("resid_post", layer, lambda x: x.flip(1))]
    [states] = model.read(batch.ids, "resid_post", [layer])
    whole = last_states(model, batch.ids, edits)
    torch.testing.assert_close(last_states(model, batch.ids, edits, Start(layer, states)), whole)
    assert not torch.allclose(whole, last_states(model, batch.ids))


def test_an_edit_of_a_skipped_block_is_refused(model):
    batch = Batch.of(model, TOKENS)
    [states] = model.read(batch.ids, "resid_post", [1])
    with pytest.raises(ValueError, match="skipped"):
        last_states(model, batch.ids, [batch.edit("mlp_out", 1, torch.abs)], Start(1, states))


def test_own_logits_are_the_final_norm_and_unembedding_of_any_states(tiny, model):
    plain, _ = reference(tiny())
    states = torch.randn(5, 32, generator=torch.Generator().manual_seed(0))
    expected = plain.lm_head(plain.transformer.ln_f(states))
    torch.testing.assert_close(own_logits(model, states), expected, atol=1e-4, rtol=0)
