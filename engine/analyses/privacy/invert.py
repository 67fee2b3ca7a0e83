"""An inversion run: release a prompt's states, search for its tokens, and only then compare."""

import time

import pandas as pd
import torch

from engine.activations.batch import Batch
from engine.activations.sweep import Candidates
from engine.analyses.privacy.building import build_releases
from engine.analyses.privacy.config import CALIBRATION_SETTINGS, FrontierConfig, InvertConfig
from engine.analyses.privacy.guide import fit_guide
from engine.analyses.privacy.release import Release, Setting
from engine.analyses.privacy.search import Search
from engine.analyses.privacy.study import prepare
from engine.core.cache import content_key
from engine.core.errors import InputError
from engine.core.fields import MOST_PROMPT_TOKENS, resolve_layers
from engine.core.outcome import Check, Context, Outcome
from engine.core.sizing import Sizing
from engine.model.sites import Shape


@torch.no_grad()
def run_inversion(config: InvertConfig, context: Context) -> Outcome:
    context.progress.stage("Loading the model")
    model, sizing = context.model, Sizing(config)
    model.require_head()
    shape, centered = model.shape(context.cache), config.protocol == "centered"
    ids = model.encode_prompt(config.prompt, min(MOST_PROMPT_TOKENS, shape.context - 1))
    setting = _setting(sizing, shape)
    release = _release(setting, sizing, shape, context).to(model.device)

    batch = Batch.of(model, torch.tensor([ids]), bos=centered)
    [states] = batch.read(model, [("resid_post", setting.layer)])
    released = release(states, torch.Generator().manual_seed(config.seed))
    guide = fit_guide(model, release, centered, context)
    candidates = Candidates(model, [setting.layer], batch.ids.shape[1] - 1)
    search = Search(candidates, guide, release, context.progress)
    context.progress.stage("Recovering the prompt", len(ids))
    started = time.perf_counter()
    found = list(search.recover(released, batch.ids[~batch.mask].tolist()))
    seconds = time.perf_counter() - started

    table = pd.DataFrame(found).rename(columns={"token": "recovered_id"})
    table = table.assign(
        position=range(len(ids)), token_id=ids, correct=table["recovered_id"] == ids
    )
    for name in ("token", "recovered"):
        table[name] = table[f"{name}_id"].map(model.token_label)
    claimed = table["status"] == "exact"
    summary = setting._asdict() | {
        "prompt": config.prompt,
        "recovered": model.decode(table["recovered_id"].tolist()),
        "exact": bool((claimed & table["correct"]).all()),
        "seconds": seconds,
    }
    wrong = int((claimed & ~table["correct"]).sum())
    check = Check(
        "exact_tokens_are_right", not wrong, wrong, "wrong tokens called exact; should be 0"
    )
    origin = model.origin(config.prompt[:60], content_key(ids))
    tables = {"inversions": pd.DataFrame([summary]), "inversion_tokens": table}
    settled = sizing.settled | {"k": setting.k}
    return Outcome(origin, tables, [check], sizing.notes, settled=settled)


def _setting(sizing: Sizing[InvertConfig], shape: Shape) -> Setting:
    """The release that a config names. A setting that would change nothing is refused."""
    config, width = sizing.config, shape.d_model
    [layer] = resolve_layers([config.layer], shape.n_layers, embed=True, field="layer")
    if config.subspace == "full":
        if "k" not in sizing.automatic and config.k != width:
            raise InputError("The full state keeps every direction. Name a subspace for k.", "k")
        k = width
    else:
        if "k" in sizing.automatic and config.k >= width:
            sizing.settle("k", width // 2, f"the model's width is {width}")
        sizing.at_most("k", width, "that is the model's width")
        k = sizing.config.k
    if not config.noise and config.noise_shape != "isotropic":
        raise InputError("There is no noise to shape. Give its level too.", "noise_shape")
    noise_shape = config.noise_shape if config.noise else "none"
    return Setting(layer, config.subspace, k, 0, config.bits, config.noise, noise_shape)


def _release(
    setting: Setting, sizing: Sizing[InvertConfig], shape: Shape, context: Context
) -> Release:
    """The parent frontier's release, or one calibrated here. Clean states need no calibration."""
    if parent := context.parents.get("frontier"):
        return parent.fitted(context).of(setting)
    if setting == Setting(setting.layer, "full", shape.d_model):
        return Release.clean(setting.layer, shape.d_model)
    shared = {*CALIBRATION_SETTINGS, "preset", "seed"}
    frontier = FrontierConfig(
        **{name: value for name, value in sizing.config.asked().items() if name in shared},
        layers=(setting.layer,),
        ks=(setting.k,),
        subspaces=(sizing.config.subspace,),
    )
    study = prepare(frontier, context)
    if "n_calibration" in sizing.automatic:
        sizing.settle("n_calibration", study.config.n_calibration, "that fits k and the corpus")
    return build_releases([setting], study.calibration, frontier.seed, context.cache)[setting]
