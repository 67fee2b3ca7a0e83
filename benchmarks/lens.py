"""The tuned lens against the tuned-lens package, on the same training and held-out tokens."""

import os
import subprocess
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.measure import Inputs, Timed, alone, row, timed, timed_context
from engine import paths
from engine.analyses.lens.config import LensConfig

TOKENS = 32_768
FULL_EPOCHS = 2


def against_peer(inputs: Inputs) -> None:
    if not (python := os.environ.get("TUNED_LENS_PYTHON")):
        print("| Tuned lens | | | | | | skipped: set TUNED_LENS_PYTHON |")
        return
    settings = {"model": inputs.model, "corpus": inputs.corpus, "train_tokens": TOKENS}
    tokens, folder = paths.home() / "tokens.pt", paths.home() / "peer"
    alone(_save_training_tokens, settings, tokens)
    script = Path(__file__).with_name("tuned_lens_peer.py")
    command = [python, str(script), "fit", inputs.model, str(tokens), str(folder)]
    peer_seconds = float(subprocess.check_output(command))
    _, peer_kl = alone(_run, settings | {"checkpoint": folder}).value
    for name, epochs in (("ridge alone", 0), (f"{FULL_EPOCHS} epochs", FULL_EPOCHS)):
        fit, kl = alone(_run, settings | {"epochs": epochs}).value
        remark = f"mean held-out KL {kl:.3f} against {peer_kl:.3f} ({kl / peer_kl - 1:+.0%})"
        row(f"Tuned lens, {TOKENS:,} tokens, {name}", fit, peer_seconds, remark)


def _save_training_tokens(settings: dict[str, Any], path: Path) -> None:
    import torch

    from engine.analyses.lens.text import lens_text
    from engine.core.sizing import Sizing
    from engine.model.opening import open_model
    from engine.text.corpus import corpus_of

    config = LensConfig(**settings)
    model = open_model(config.model, None, config)
    train = lens_text(Sizing(config), model, corpus_of(config), model.bridge.cfg.n_ctx).training
    torch.save(model.with_bos(train.tokens[:, :-1]), path)


def _run(settings: dict[str, Any]) -> tuple[Timed, float]:
    """The way from a loaded model to a fitted lens, and the lens's mean held-out KL."""
    from engine.analyses.lens.run import run_lens

    config = LensConfig(**settings)
    context, stages = timed_context(config)
    _ = context.model.head
    started = time.perf_counter()
    whole = timed(run_lens, config, context)
    seconds, means = (
        stages["Measuring on held-out text"] - started,
        whole.value.tables["lens_means"],
    )
    return replace(whole, seconds=seconds, value=None), means.set_index("lens").loc["tuned", "kl"]
