"""An inversion run: release a prompt's states, search for its tokens, and only then compare."""

import time

import pandas as pd
import torch

from engine.activations.candidates import Candidates
from engine.analyses.privacy.calibration import model_input
from engine.analyses.privacy.config import FrontierConfig, InvertConfig
from engine.analyses.privacy.guide import fit_guide
from engine.analyses.privacy.release import Projection, Release, Setting, build_releases
from engine.analyses.privacy.search import Search
from engine.analyses.privacy.study import prepare, prepare_stored
from engine.core.cache import content_key
from engine.core.config import CorpusConfig
from engine.core.errors import InputError
from engine.core.fields import MOST_PROMPT_TOKENS, resolve_layers
from engine.core.outcome import Check, Context, Outcome, StoredRun
from engine.model.model import Model


@torch.no_grad()
def run_inversion(config: InvertConfig, context: Context) -> Outcome:
    parent = context.parents.get("frontier")
    frontier = _frontier(config, parent)
    context.progress.stage("Loading the model")
    model = context.model
    shape, centered = model.shape(context.cache), frontier.protocol == "centered"
    [layer] = resolve_layers([config.layer], shape.n_layers, embed=True, field="layer")
    if parent and layer not in resolve_layers(frontier.layers, shape.n_layers, embed=True):
        raise InputError(f"{parent.id} was not calibrated at layer {layer}.", "layer")
    ids = model.encode_prompt(config.prompt, min(MOST_PROMPT_TOKENS, shape.context - 1))
    k = shape.d_model if config.subspace == "full" else config.k
    if k > shape.d_model:
        raise InputError(f"k = {k} is more than the model's width of {shape.d_model}.", "k")
    noise = (config.noise, config.noise_shape) if config.noise else ()
    setting = Setting(layer, config.subspace, k, 0, config.bits, *noise)
    release, key = _release(setting, shape.d_model, model, frontier, parent, context)

    tokens = model_input(model, torch.tensor([ids]), centered)
    [states] = model.read(tokens, "resid_post", [layer])
    released = release(states[0, centered:], torch.Generator().manual_seed(config.seed))
    guide = fit_guide(model, layer, release, key, centered, context)
    search = Search(
        Candidates(model, [layer], tokens.shape[1] - 1), guide, release, context.progress
    )
    context.progress.stage("Recovering the prompt", len(ids))
    started = time.perf_counter()
    found = list(search.recover(released, [model.bos] * centered))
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
    return Outcome(
        origin, {"inversions": pd.DataFrame([summary]), "inversion_tokens": table}, [check]
    )


def _frontier(config: InvertConfig, parent: StoredRun | None) -> FrontierConfig:
    """The frontier whose calibration defines the release."""
    if parent:
        return FrontierConfig(**parent.manifest["config"])
    shared = config.model_dump(include={*CorpusConfig.model_fields, "protocol", "n_calibration"})
    return FrontierConfig(
        **shared, layers=(config.layer,), ks=(config.k,), subspaces=(config.subspace,)
    )


def _release(
    setting: Setting,
    width: int,
    model: Model,
    frontier: FrontierConfig,
    parent: StoredRun | None,
    context: Context,
) -> tuple[Release, str]:
    """The release and a key that names it. Clean states need no calibration."""
    if setting == Setting(setting.layer, "full", width):
        return Release(Projection(torch.zeros(width, device=model.device))), "clean"
    study = prepare_stored(parent, context) if parent else prepare(frontier, context)
    releases = build_releases([setting], study.calibration, frontier.seed, context.cache)
    return releases[setting], content_key(study.calibration.key, setting, frontier.seed)
