"""Probes against TransformerLens's own sweep. Heavy imports are inside what is timed."""

import csv
import random
import statistics
from functools import partial
from pathlib import Path
from typing import Any

import engine
from benchmarks.measure import Inputs, alone, row, timed
from engine import paths
from engine.process import tune_process
from engine.text.labelled import BUNDLED_SETS, class_key, labelled_rows, open_table

CONTROLS: dict[str, Any] = {"n_random_subsets": 20, "n_label_shuffles": 20}
KS = [1, 2, 4, 8, 16]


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
    remark = f"mean F1 {first.value:.3f} and {peer.value:.3f}; {first.peak_gb:.1f} GB"
    row(f"{Path(inputs.data).name} to a stored sweep", first.seconds, peer.seconds, remark)
    row("The same again", second.seconds, remark="from the cache; the model is not loaded")


def memory(_: Inputs) -> None:
    """50,000 distinct texts, each two bundled ones joined and labelled by the first."""
    data = [labelled_rows(open_table(name)) for name in BUNDLED_SETS]
    others, draw = [text for rows in data for text in rows.texts], random.Random(0)
    path = paths.home() / "large.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [("text", "label")]
            + [
                (f"{data[0].texts[n % 320]} {others[n // 320]}", data[0].labels[n % 320])
                for n in draw.sample(range(320 * len(others)), 50_000)
            ]
        )
    result = alone(_run, "EleutherAI/pythia-70m", str(path))
    row("50,000 texts, pythia-70m, all layers", result.seconds, remark=f"{result.peak_gb:.1f} GB")


def _run(model: str, data: str) -> float:
    tune_process()  # As the command line and the worker do.
    run_id = engine.run(engine.ProbeConfig(model=model, data=data), progress=False)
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
