"""Probes against TransformerLens's own sweep. Heavy imports are inside what is timed."""

import random
import statistics
from functools import partial
from pathlib import Path
from typing import Any

import engine
from benchmarks.measure import Inputs, alone, row, timed, timed_context
from engine.core.process import tune_process
from engine.text.labelled import class_key, labelled_rows, open_table

PUBLISHED: dict[str, Any] = {  # The peer's method and split, for equal results.
    "selector": "mean_difference",
    "preprocess": "none",
    "keep_similar_together": False,
    "n_validations": 1,
}
CONTROLS: dict[str, Any] = {"n_random_subsets": 20, "n_label_shuffles": 20}
KS = [1, 2, 4, 8, 16]
BATTERY_MODEL, SAMPLED = "EleutherAI/pythia-70m", 3


def sweep(_: Inputs) -> None:
    import torch
    from transformer_lens.tools import analysis as peer

    for n, ks, rounds in ((2000, KS, 7), (10_000, [*KS, 32, 64], 2)):
        generator = torch.Generator().manual_seed(0)
        X = torch.randn(n, 3072, generator=generator)
        y = torch.randint(2, (n,), generator=generator)
        X[:, :8] += 0.7 * y[:, None]
        ours, theirs = [], []
        for _round in range(rounds):  # In turns, so that both meet the same noise.
            ours.append(
                timed(partial(engine.sweep_sparse_probe, X, y, ks=ks, **CONTROLS), repeats=9)
            )
            theirs.append(timed(partial(peer.sweep_sparse_probe, X, y, ks=ks, **CONTROLS)))
        pairs = zip(ours[0].value.results, theirs[0].value.results, strict=True)
        gap = max(float((a.coefficients - b.coefficients).abs().max()) for a, b in pairs)
        mine, peers = (statistics.median(t.seconds for t in side) for side in (ours, theirs))
        row(f"Sweep, {n:,} x 3,072, k to {ks[-1]}", mine, peers, f"coefficients within {gap:.0e}")


def whole_run(inputs: Inputs) -> None:
    first, second = (alone(_run, inputs.model, inputs.data) for _ in range(2))
    peer = alone(_peer_run, inputs.model, inputs.data)
    remark = f"mean F1 {first.value:.3f} and {peer.value:.3f}"
    row(f"{Path(inputs.data).name} to a stored sweep", first, peer.seconds, remark)
    row("The same again", second.seconds, remark="from the cache; the model is not loaded")


def battery(inputs: Inputs) -> None:
    """The baseline has no dense ceiling and no further splits, so ours leaves those out too."""
    source: dict[str, Any] = (
        {"data": inputs.treebank} if inputs.treebank else {"data": inputs.corpus, "battery": True}
    )
    config = engine.ProbeConfig(model=BATTERY_MODEL, dense=False, n_splits=0, **source | PUBLISHED)
    ours = alone(stored, config)
    sweep_seconds, labels, layers, rows = alone(_peer_sweeps, config).value
    case = f"Battery: {labels} labels on {rows:,} rows, {layers} layers of pythia-70m"
    remark = f"ours from the file to the store; theirs the sweeps alone, scaled from {SAMPLED}"
    row(case, ours, sweep_seconds * labels * layers, remark)


def _peer_sweeps(config: Any) -> tuple[float, int, int, int]:
    from transformer_lens.tools import analysis as peer

    from engine.analyses.probes.inputs.subject import open_subject

    subject = open_subject(config, timed_context(config)[0])
    layers, labels = list(subject.space.widths), subject.partition.probed
    draw, times = random.Random(0), []
    for label in draw.sample(labels, SAMPLED):
        X, y = subject.pooled(draw.choice(layers)), subject.examples.members[label]
        times.append(timed(partial(peer.sweep_sparse_probe, X, y, ks=KS, **CONTROLS)).seconds)
    return statistics.fmean(times), len(labels), len(layers), len(X)


def stored(config: Any) -> str:
    tune_process()  # As the command line and the worker do.
    return engine.run(config, progress=False)


def _run(model: str, data: str) -> float:
    run_id = stored(engine.ProbeConfig(model=model, data=data, **PUBLISHED))
    sql = "SELECT avg(f1) AS f1 FROM probe_fits WHERE run_id = ? AND arm = 'probe'"
    return engine.query(sql, [run_id])["f1"][0]


def _peer_run(model: str, data: str) -> float:
    """`run_with_cache` on padded batches of 32, keeping only the wanted hooks, then the sweep."""
    import torch
    from transformer_lens.model_bridge import TransformerBridge
    from transformer_lens.tools import analysis as peer

    rows = labelled_rows(open_table(data))
    bridge = TransformerBridge.boot_transformers(model)
    hooks = [f"blocks.{layer}.mlp.hook_post" for layer in range(bridge.cfg.n_layers)]
    pooled = []
    with torch.no_grad():
        for first in range(0, len(rows.texts), 32):
            tokens = bridge.to_tokens(rows.texts[first : first + 32], prepend_bos=True)[:, :257]
            real = (tokens != bridge.tokenizer.pad_token_id)[..., None]
            _, cache = bridge.run_with_cache(tokens, names_filter=hooks)
            pooled.append(torch.stack([(cache[h] * real).sum(1) / real.sum(1) for h in hooks]))
    names = sorted(set(rows.labels), key=class_key)
    return statistics.fmean(
        probe.metrics.f1
        for layer in torch.cat(pooled, dim=1)
        for name in (names[1:] if len(names) == 2 else names)
        for y in [torch.tensor([label == name for label in rows.labels])]
        for probe in peer.sweep_sparse_probe(layer, y, ks=KS, **CONTROLS).results
    )
