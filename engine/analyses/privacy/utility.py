"""What the model still predicts when a layer's states are replaced by their release."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from engine.analyses.privacy.calibration import model_input
from engine.analyses.privacy.release import Release, Setting
from engine.core.progress import Progress
from engine.model.model import Model
from engine.model.passes import run_from
from engine.numerics.divergence import Comparison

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
    tokens = model_input(model, windows[:, :-1], centered)
    layers = sorted({setting.layer for setting in releases} | {len(model.bridge.blocks) - 1})
    states = dict(zip(layers, model.read(tokens, "resid_post", layers), strict=True))
    compare = Comparison(model.head, states[layers[-1]][:, centered:], windows[:, 1:])

    def measure(last: Tensor) -> Float[Tensor, "3 window"]:
        return compare(last[:, centered:])

    results = []
    for setting, release in releases.items():
        changed = states[setting.layer].clone()
        # Every release meets the same noise, so that their differences are their own.
        changed[:, centered:] = release(changed[:, centered:], torch.Generator().manual_seed(seed))
        results.append(measure(run_from(model, tokens, setting.layer, changed)))
        model.require_finite(results[-1], setting.layer)
        progress.advance()
    return {"base": measure(states[layers[-1]])[0], "released": torch.stack(results)}
