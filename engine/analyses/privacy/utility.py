"""What the model still predicts when a layer's states are replaced by their release."""

from functools import partial

import torch
from torch import Tensor

from engine.activations.batch import Batch
from engine.activations.windows import Windows
from engine.analyses.privacy.release import Release, Setting
from engine.core.progress import Progress
from engine.model.edits import Start, last_states
from engine.model.model import Model
from engine.numerics.divergence import Comparison

BATCH_TOKENS = 512


def window_utility(
    model: Model,
    windows: Windows,
    releases: dict[Setting, Release],
    centered: bool,
    seed: int,
    progress: Progress,
) -> dict[str, Tensor]:
    """The utility of each release, as means per window.

    `base` is the model's own loss, and `released` is [release, (loss, KL, agreement), window]. The
    blocks up to each layer run once for all releases.
    """
    batch = Batch.of(model, windows.inputs, bos=centered)
    layers = sorted({setting.layer for setting in releases} | {model.n_layers - 1})
    states = dict(zip(layers, model.read(batch.ids, "resid_post", layers), strict=True))
    intact = batch.select(states[layers[-1]])
    compare = Comparison(model.head, intact, windows.targets)
    results = []
    for setting, release in releases.items():
        # Every release meets the same noise, so that their differences are their own.
        change = partial(release, generator=torch.Generator().manual_seed(seed))
        edit = batch.edit("resid_post", setting.layer, change)
        last = last_states(model, batch.ids, [edit], Start(setting.layer, states[setting.layer]))
        results.append(compare(batch.select(last)))
        model.require_finite(results[-1], setting.layer)
        progress.advance()
    return {"base": compare(intact)[0], "released": torch.stack(results)}
