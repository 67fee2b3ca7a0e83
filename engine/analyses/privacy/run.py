"""A frontier run: calibration -> releases -> utility and leakage of each -> tables."""

from functools import partial

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from engine.activations.batch import Batch
from engine.activations.sweep import Candidates
from engine.analyses.privacy.building import build_releases
from engine.analyses.privacy.config import FrontierConfig
from engine.analyses.privacy.leakage import FOUND, prefix_leakage
from engine.analyses.privacy.release import Release, Setting
from engine.analyses.privacy.stored import ARTIFACT, calibration_tensors
from engine.analyses.privacy.study import FrontierStudy, grid, prepare
from engine.analyses.privacy.utility import BATCH_TOKENS, window_utility
from engine.core.cache import content_key
from engine.core.outcome import Check, Context, Outcome
from engine.model.model import Model
from engine.numerics.intervals import resampled_means, value_and_interval, wilson_interval

RELEASE = list(Setting._fields)
CHECK_TOLERANCE = 1e-3


@torch.no_grad()
def run_frontier(config: FrontierConfig, context: Context) -> Outcome:
    study = prepare(config, context)
    config = study.config
    width = study.width
    wanted, anchors, releases, key = _releases(config, study, context)
    utility, perplexity = _utility(config, study, releases, key, context)
    sweeps = _sweeps(config, study, releases, key, context, slice(None))
    margins = _margins(study.model, list(releases), [entry["found"] for _, entry in sweeps])
    points = utility.merge(_summarise(margins), on=RELEASE)
    asked = pd.DataFrame(wanted)
    sizes = {
        "protocol": config.protocol,
        "d_model": width,
        "vocabulary": len(study.model.vocabulary),
        "perplexity": perplexity,
        "eval_tokens": config.n_evaluation * config.window,
        "eval_documents": len(study.evaluation.documents.unique()),
        "prefixes": config.n_prefixes,
    }
    tables = {
        "frontier_points": asked.merge(points, on=RELEASE),
        "frontier_margins": asked.merge(margins, on=RELEASE),
        "frontier_prefixes": _prefixes(config, study),
        "frontier_spectrum": _spectrum(study),
        "frontier_data": pd.DataFrame([sizes]),
    }
    checks = frontier_checks(
        pd.DataFrame(anchors).merge(points, on=RELEASE), perplexity, config.dtype
    )
    artifacts = {ARTIFACT: calibration_tensors(study.calibration, releases.values())}
    return Outcome(study.origin, tables, checks, study.notes, artifacts, study.settled)


@torch.no_grad()
def share_frontier(config: FrontierConfig, context: Context, part: int, parts: int) -> list[str]:
    """Sweep every `parts`-th prefix into the cache, where the run itself will find it."""
    study = prepare(config, context)
    config = study.config
    *_, releases, key = _releases(config, study, context)
    sweeps = _sweeps(config, study, releases, key, context, slice(part, None, parts))
    return [entry for entry, _ in sweeps]


def _releases(
    config: FrontierConfig, study: FrontierStudy, context: Context
) -> tuple[list[Setting], list[Setting], dict[Setting, Release], str]:
    """The grid, the settings that the self-checks need, the releases of both, and their key."""
    layers, width = study.calibration.layers, study.width
    wanted = grid(config, layers, width)
    anchors = [Setting(n, name, width) for n in layers for name in ("full", "behavior", "identity")]
    settings = list(dict.fromkeys(wanted + anchors))
    releases = build_releases(settings, study.calibration, config.seed, context.cache)
    return wanted, anchors, releases, content_key(study.calibration.key, settings, config.seed)


def _utility(
    config: FrontierConfig,
    study: FrontierStudy,
    releases: dict[Setting, Release],
    key: str,
    context: Context,
) -> tuple[pd.DataFrame, float]:
    batches = study.evaluation.split(BATCH_TOKENS)
    keys = [content_key("utility", key, batch.tokens) for batch in batches]
    todo = sum(not context.cache.has(key) for key in keys)
    context.progress.stage("Measuring utility", todo * len(releases))
    found = []
    for batch, batch_key in zip(batches, keys, strict=True):
        seed = int(content_key(config.seed, batch.tokens)[:15], 16)
        centered = config.protocol == "centered"
        measure = partial(
            window_utility, study.model, batch, releases, centered, seed, context.progress
        )
        found.append(context.cache.remember(batch_key, measure))
    base, released = (
        resampled_means(
            torch.cat([part[name] for part in found], -1), study.evaluation.documents, config.seed
        )
        for name in ("base", "released")
    )
    metrics: dict[str, Float[Tensor, "resample release"]] = {
        "dppl": released[..., 0].exp() - base[:, None].exp(),
        "kl": released[..., 1],
        "agreement": released[..., 2],
    }
    table = pd.DataFrame(list(releases))
    for name, values in metrics.items():
        table[[name, f"{name}_low", f"{name}_high"]] = value_and_interval(values).T.numpy()
    return table, float(base[0].exp())


def _sweeps(
    config: FrontierConfig,
    study: FrontierStudy,
    releases: dict[Setting, Release],
    key: str,
    context: Context,
    prefixes: slice,
) -> list[tuple[str, dict[str, Tensor]]]:
    """For some of the prefixes, each one's key in the cache and what it leaks."""
    tokens = study.prefixes.tokens[prefixes, : config.prefix_tokens + 1]
    rows = Batch.of(study.model, tokens, bos=config.protocol == "centered").ids
    candidates = Candidates(study.model, study.calibration.layers, rows.shape[1] - 1)

    def measure(prefix: Tensor, token: int) -> dict[str, Tensor]:
        seed = int(content_key(config.seed, torch.tensor([*prefix, token]))[:15], 16)
        found = prefix_leakage(candidates, prefix, token, releases, seed, context.progress)
        return {"found": found}

    return candidates.sweep(rows, measure, content_key("leakage", key), context)


def _margins(model: Model, releases: list[Setting], sweeps: list[Tensor]) -> pd.DataFrame:
    tables = []
    for prefix, found in enumerate(sweeps):
        table = pd.DataFrame(releases).assign(prefix=prefix)
        table[FOUND] = found.numpy()
        tables.append(table.astype({"collisions": int, "rival_id": int}))
    margins = pd.concat(tables, ignore_index=True)
    labels = {token: model.token_label(int(token)) for token in set(margins["rival_id"])}
    return margins.assign(rival=margins["rival_id"].map(labels))


def _summarise(margins: pd.DataFrame) -> pd.DataFrame:
    table = margins.groupby(RELEASE, as_index=False).agg(
        margin_median=("margin", "median"),
        margin_p10=("margin", lambda values: values.quantile(0.1)),
        margin_p90=("margin", lambda values: values.quantile(0.9)),
        collisions=("collisions", "sum"),
        **{name: (name, "mean") for name in FOUND if name.endswith("recovery")},
    )
    full = table.query("subspace == 'full' and bits == 32 and noise == 0").set_index("layer")
    table["margin_fraction"] = table["margin_median"] / table["layer"].map(full["margin_median"])
    # Prefixes are the independent trials; the noise draws on one prefix are not.
    ends = wilson_interval(table["recovery"], margins["prefix"].nunique())
    return table.assign(recovery_low=ends[0], recovery_high=ends[1])


def frontier_checks(anchors: pd.DataFrame, perplexity: float, dtype: str) -> list[Check]:
    """At k = width, behavior must keep everything and identity nothing, at every layer."""
    kept, lost = (anchors[anchors["subspace"] == name] for name in ("behavior", "identity"))
    most = CHECK_TOLERANCE * (1 if dtype == "float32" else 30)
    values = {
        "whole_behavior_keeps_utility": (kept["dppl"].abs() / perplexity, "dPPL over perplexity"),
        "whole_behavior_keeps_margin": (
            (kept["margin_fraction"] - 1).abs(),
            "share of margin lost",
        ),
        "empty_identity_has_no_margin": (lost["margin_fraction"], "share of margin left"),
    }
    return [
        Check(
            name,
            bool((gaps <= most).all()),
            gaps.max(),
            f"{what} at k = d; should be at most {most:g}",
        )
        for name, (gaps, what) in values.items()
    ]


def _prefixes(config: FrontierConfig, study: FrontierStudy) -> pd.DataFrame:
    rows = study.prefixes.tokens[:, : config.prefix_tokens + 1].tolist()
    return pd.DataFrame(
        {
            "prefix": n,
            "text": study.model.decode(ids),
            "token": study.model.token_label(token),
            "token_id": token,
        }
        for n, (*ids, token) in enumerate(rows)
    )


def _spectrum(study: FrontierStudy) -> pd.DataFrame:
    tables = []
    for layer, statistics in study.calibration.statistics.items():
        values = statistics.gradient_spectrum.values.flip(0).numpy()
        columns = {"eigenvalue": values, "energy": values.cumsum() / values.sum()}
        tables.append(pd.DataFrame(columns).assign(layer=layer, rank=range(1, len(values) + 1)))
    return pd.concat(tables, ignore_index=True)
