"""Drives the tuned-lens package. It runs in that package's own environment, not in ours.

    python tuned_lens_peer.py fit MODEL TOKENS.pt FOLDER      train a lens, print the seconds
    python tuned_lens_peer.py logits MODEL TOKENS.pt FOLDER   load a lens, save FOLDER/logits.pt

Its own training command needs a torchdata that current Torch cannot run, so `fit` applies its
default recipe to its lens class: Nesterov SGD at an effective rate of 1 falling linearly to 0,
weight decay 0.001, gradients clipped to norm 1, and bfloat16 autocast.
"""

import sys
import time
from typing import Any

import torch
from transformers import AutoModelForCausalLM
from tuned_lens import TunedLens

STEPS = 64


def fit(model: Any, tokens: torch.Tensor, folder: str) -> None:
    started = time.perf_counter()
    lens = TunedLens.from_model(model)
    weights = list(lens.layer_translators.parameters())
    optimizer = torch.optim.SGD(weights, lr=0.1, momentum=0.9, nesterov=True, weight_decay=1e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, STEPS)
    for batch in tokens.chunk(STEPS):
        output = model(batch, output_hidden_states=True)
        target = output.logits.log_softmax(-1)
        for layer, states in enumerate(output.hidden_states[:-1]):
            with torch.autocast("cpu", torch.bfloat16):
                guess = lens(states, layer).log_softmax(-1)
                loss = (target.exp() * (target - guess)).sum(-1).mean()
            loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    print(time.perf_counter() - started)
    lens.save(folder)


@torch.no_grad()
def logits(model: Any, tokens: torch.Tensor, folder: str) -> None:
    lens = TunedLens.from_model_and_pretrained(model, folder)
    states = model(tokens, output_hidden_states=True).hidden_states[:-1]
    torch.save(torch.stack([lens(h, n) for n, h in enumerate(states)]), f"{folder}/logits.pt")


if __name__ == "__main__":
    action, name, tokens_file, lens_folder = sys.argv[1:]
    loaded = AutoModelForCausalLM.from_pretrained(name).float().requires_grad_(False)
    {"fit": fit, "logits": logits}[action](loaded, torch.load(tokens_file), lens_folder)
