"""Resolving a config's inputs and running its analysis, here or on a cluster's worker."""

from dataclasses import replace

import pandas as pd

from engine.analyses import ANALYSES
from engine.core.cache import Cache
from engine.core.config import RunConfig
from engine.core.errors import InputError
from engine.core.outcome import Context, Outcome
from engine.core.progress import Progress
from engine.jobs.inputs import model_of
from engine.jobs.lineage import FindRun, parents_of
from engine.model.model import Model
from engine.model.opening import open_model, reopen_model
from engine.model.process import plain_torch


@plain_torch()
def open_context(
    config: RunConfig, find: FindRun, cache: Cache, progress: Progress, live: Model | None = None
) -> Context:
    """A run's parents and its model. A run with a parent gets exactly that parent's weights."""
    parents, named = parents_of(config, find), model_of(config, find)
    recorded = {parent.manifest["weights"] for parent in parents.values()}
    if len(recorded) > 1:
        raise InputError(
            f"{' and '.join(x.id for x in parents.values())} studied different weights."
        )
    if live and recorded - {live.weights}:
        raise InputError(
            f"{live.name} is not the loaded model that the earlier run studied, or it has been "
            "trained since. A run that named its model opens that itself.",
            "model",
        )
    if live or not named:
        return Context(progress, cache, parents, live)
    model = reopen_model(*named, recorded.pop(), config) if recorded else open_model(*named, config)
    return Context(progress, cache, parents, model)


@plain_torch()
def compute(config: RunConfig, context: Context, inputs_key: str) -> Outcome:
    """The analysis's outcome, with the model's notes and the key by which a grid knows the run."""
    outcome = ANALYSES[config.kind].run(config, context)
    notes = context.language_model.notes if context.language_model else []
    tables = outcome.tables | {"inputs": pd.DataFrame({"key": [inputs_key]})}
    return replace(outcome, tables=tables, notes=notes + outcome.notes)
