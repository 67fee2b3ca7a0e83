"""Resolving a config's inputs and running its analysis, here or on a cluster's worker."""

from dataclasses import replace

import pandas as pd

from engine.analyses import ANALYSES
from engine.core.cache import Cache
from engine.core.config import RunConfig
from engine.core.outcome import Context, Outcome
from engine.core.progress import Progress
from engine.jobs.inputs import model_of
from engine.jobs.lineage import FindRun, parents_of
from engine.model.opening import open_model, reopen_model


def open_context(config: RunConfig, find: FindRun, cache: Cache, progress: Progress) -> Context:
    """A run's parents and its model. A run with a parent gets exactly that parent's weights."""
    parents, named = parents_of(config, find), model_of(config, find)
    model = None
    if named and parents:
        model = reopen_model(*named, next(iter(parents.values())).manifest["weights"], config)
    elif named:
        model = open_model(*named, config)
    return Context(progress, cache, parents, model)


def compute(config: RunConfig, context: Context, inputs_key: str) -> Outcome:
    """The analysis's outcome, with the key by which a grid knows that it has been run."""
    outcome = ANALYSES[config.kind].run(config, context)
    return replace(outcome, tables=outcome.tables | {"inputs": pd.DataFrame({"key": [inputs_key]})})
