"""What the model still predicts when a layer's states are replaced by their release."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from engine.divergence import CHUNK_TOKENS, Final
from engine.model.model import Model
from engine.model.passes import run_from
from engine.privacy.calibration import model_input
from engine.privacy.release import Release, Setting
from engine.progress import Progress

BATCH_TOKENS = 512


def window_utility(
    model: Model,
    windows: Int[Tensor, "window position"],
    releases: dict[Setting, Release],
    centered: bool,
    seed: int,
    progress: Progress,
) -> dict[str, Tensor]:
    """Means per window: `base` is the model's own loss; `released` is [release, (loss, KL,
    agreement), window]. The blocks up to each layer run once for all releases."""
    tokens, targets = model_input(model, windows[:, :-1], centered), windows[:, 1:].flatten()
    layers = sorted({setting.layer for setting in releases} | {len(model.bridge.blocks) - 1})
    states = dict(zip(layers, model.read(tokens, "resid_post", layers), strict=True))

    def chunks(last: Tensor) -> tuple[Tensor, ...]:
        return last[:, centered:].flatten(0, 1).split(CHUNK_TOKENS)

    finals = [Final(model.head(rows)) for rows in chunks(states[layers[-1]])]
    wanted = targets.to(model.device)[:, None].split(CHUNK_TOKENS)

    def measure(last: Tensor) -> Float[Tensor, "3 window"]:
        found = []
        for rows, final, target in zip(chunks(last), finals, wanted, strict=True):
            log_q = model.head(rows).log_softmax(-1)
            loss = -log_q.gather(1, target)[:, 0]
            found.append(torch.stack([loss, final.kl(log_q), final.agrees(log_q)]))
        return torch.cat(found, dim=1).view(3, len(windows), -1).cpu().double().mean(-1)

    results = []
    for setting, release in releases.items():
        changed = states[setting.layer].clone()
        # Every release meets the same noise, so that their differences are their own.
        changed[:, centered:] = release(changed[:, centered:], torch.Generator().manual_seed(seed))
        results.append(measure(run_from(model, tokens, setting.layer, changed)))
        model.require_finite(results[-1], setting.layer)
        progress.advance()
    return {"base": measure(states[layers[-1]])[0], "released": torch.stack(results)}
