import subprocess

import peft
import pytest
import torch

from engine import ProbeConfig
from engine.model.opening import open_model

IDS = torch.randint(1, 300, (3, 12), generator=torch.Generator().manual_seed(0))


@pytest.fixture
def no_programs(monkeypatch):
    """Any attempt to start a program is stopped, and fails the test even if it is caught."""
    attempts = []

    def refuse(_, command, *args, **options):
        attempts.append(command)
        raise OSError("No program may be started.")

    monkeypatch.setattr(subprocess.Popen, "__init__", refuse)
    yield
    assert not attempts


def opened(name, revision=None, **settings):
    return open_model(str(name), revision, ProbeConfig(**settings))


def with_lora(module, **settings):
    """The module under a LoRA adapter all of whose weights differ from their initial values."""
    settings = {"r": 2, "target_modules": "all-linear"} | settings
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        adapted = peft.get_peft_model(module, peft.LoraConfig(**settings))
        for parameter in adapted.parameters():
            if parameter.requires_grad:
                parameter += 0.1 * torch.randn_like(parameter)
    return adapted.eval()


def assert_same_model(model, plain, head=True, tolerance=2e-4):
    """Its states, and its logits by both routes, equal those of a plain Transformers model."""
    with torch.no_grad():
        expected = plain(IDS, output_hidden_states=True)
    ours = model.read(IDS, "resid_post", [-1, 0, 1])
    theirs = [state.float() for state in expected.hidden_states[:3]]
    if head:
        ours += [model.logits(IDS), model.head(*model.read(IDS, "resid_post", [2]))]
        theirs += [expected.logits.float(), expected.logits.float()]
    torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=tolerance)
