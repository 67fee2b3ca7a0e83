"""One prompt's predictions at every layer and position, through a stored lens."""

import pandas as pd
import torch

from engine.analyses.lens.config import TrajectoryConfig
from engine.analyses.lens.states import residual_states
from engine.analyses.lens.translators import States, Translators
from engine.core.cache import content_key
from engine.core.errors import InputError
from engine.core.fields import MOST_PROMPT_TOKENS
from engine.core.outcome import Context, Outcome
from engine.model.model import Model
from engine.numerics.divergence import CHUNK_TOKENS, Final, entropy
from engine.paths import TOY


@torch.no_grad()
def run_trajectory(config: TrajectoryConfig, context: Context) -> Outcome:
    parent = context.parents["lens"]
    if parent.manifest["model"] == TOY:
        raise InputError("The toy model is a classifier: it reads no prompt.", "lens")
    context.progress.stage("Loading the model")
    model = context.model
    shape, saved = model.shape(context.cache), parent.artifact("lens")
    ids = model.encode_prompt(config.prompt, min(MOST_PROMPT_TOKENS, shape.context - 1))
    if saved:
        model.require_weights(saved["signature"], "lens", "lens")

    context.progress.stage("Following the prompt")
    states = residual_states(model, torch.tensor([ids]), shape.n_layers)
    lenses = {"logit": states}
    if saved:
        tuned = Translators(saved["weight"], saved["bias"]).to(model.device)
        lenses["tuned"] = torch.stack([tuned(rows, n) for n, rows in enumerate(states)])
    final = Final(model.head(states[-1]))
    cells = pd.concat([_cells(model, x, ids, final).assign(lens=n) for n, x in lenses.items()])

    # A prediction settles one layer after the last that disagrees with the final one.
    by_token = [cells["lens"].to_numpy(), cells["position"].to_numpy()]
    differs = cells["top_token_id"] != cells.groupby(by_token)["top_token_id"].transform("last")
    settles = (cells["layer"] + 1).where(differs, -1).groupby(by_token).max()
    tokens = settles.rename_axis(["lens", "position"]).reset_index(name="settles")
    tokens["token_id"] = [ids[position] for position in tokens["position"]]
    tokens["token"] = tokens["token_id"].map(model.token_label)
    origin = model.origin(config.prompt[:60], content_key(ids))
    notes = [] if saved else ["This run has no lens weights, so only the logit lens is shown."]
    return Outcome(origin, {"trajectory_cells": cells, "trajectory_tokens": tokens}, [], notes)


def _cells(model: Model, states: States, ids: list[int], final: Final) -> pd.DataFrame:
    following = torch.tensor([*ids[1:], 0], device=states.device)[:, None]
    found: list[pd.DataFrame] = []
    for layers in states.split(
        max(1, CHUNK_TOKENS // len(ids))
    ):  # One read of the head for several.
        for log_q in model.head(layers).log_softmax(-1):
            best, top = log_q.max(-1)
            rank = 1 + (log_q > log_q.gather(1, following)).sum(-1)
            columns = {
                "layer": len(found) - 1,
                "position": range(len(ids)),
                "top_token_id": top.tolist(),
                "probability": best.exp().tolist(),
                "entropy": entropy(log_q).tolist(),
                "kl": final.kl(log_q).tolist(),
                "rank": pd.array([*rank[:-1].tolist(), None], dtype="Int32"),
            }
            found.append(pd.DataFrame(columns))
    cells = pd.concat(found, ignore_index=True)
    return cells.assign(top_token=cells["top_token_id"].map(model.token_label))
