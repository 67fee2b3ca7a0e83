"""One prompt's predictions at every layer and position, through a stored lens."""

import pandas as pd
import torch

from engine.analyses.lens.config import TrajectoryConfig
from engine.analyses.lens.lens import States
from engine.analyses.lens.states import residual_states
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
    ids = model.encode_prompt(
        config.prompt, min(MOST_PROMPT_TOKENS, model.shape(context.cache).context - 1)
    )

    context.progress.stage("Following the prompt")
    states = residual_states(model, torch.tensor([ids]))
    lenses, notes = {"logit": states}, []
    if parent.artifact("lens"):
        tuned = parent.fitted().to(model.device)
        lenses["tuned"] = torch.stack(list(map(tuned, states, tuned.layers)))
    else:
        notes.append("This run has no lens weights, so only the logit lens is shown.")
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
    return Outcome(origin, {"trajectory_cells": cells, "trajectory_tokens": tokens}, [], notes)


def _cells(model: Model, states: States, ids: list[int], final: Final) -> pd.DataFrame:
    following = torch.tensor([*ids[1:], 0], device=states.device)[:, None]
    found: list[pd.DataFrame] = []
    layers_at_once = max(1, CHUNK_TOKENS // len(ids))  # They share one read of the head's weights.
    for layers in states.split(layers_at_once):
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
