"""Timing, peak memory, and the rows that a benchmark prints."""

import multiprocessing
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from engine import paths
from engine.core.config import RunConfig
from engine.core.outcome import Context
from engine.core.process import tune_process
from engine.core.progress import Progress
from engine.store.queries import stored_run


@dataclass(frozen=True)
class Inputs:
    model: str = "gpt2"
    data: str = "language"
    """Labelled text, as for `layerscope probe --data`."""
    corpus: str = "english"
    """Unlabelled text, as for `layerscope lens --corpus`."""
    treebank: str | None = None
    """A CoNLL-U file for the battery. Otherwise it has the built-in rules on the corpus."""


@dataclass(frozen=True)
class Timed:
    seconds: float
    value: Any
    peak_gb: float  # Of the whole process, so far.
    rate: float  # Floating-point operations a second, in the engine's dense products.

    def per(self, count: float) -> "Timed":
        return replace(self, seconds=self.seconds / count)


def timed(function: Callable[..., Any], *arguments: Any, repeats: int = 1) -> Timed:
    """The median time of some calls, and the last value."""
    times, before = [], _operations()
    for _ in range(repeats):
        started = time.perf_counter()
        value = function(*arguments)
        times.append(time.perf_counter() - started)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_gb = peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    return Timed(statistics.median(times), value, peak_gb, (_operations() - before) / sum(times))


def _operations() -> int:
    """Importing the kernels here would take torch's import out of what is timed."""
    kernels = sys.modules.get("engine.numerics.kernels")
    return kernels.TALLY["operations"] if kernels else 0


@cache
def machine_rate() -> float:
    return alone(_best_product).value


def _best_product() -> float:
    import torch

    from engine.numerics.kernels import linear

    tune_process()
    left, right = torch.randn(2048, 768), torch.randn(3072, 768)
    return max(timed(linear, left, right, repeats=10).rate for _ in range(10))


def alone(function: Callable[..., Any], *arguments: Any) -> Timed:
    """Time one call in a new process, so that its imports and its memory are its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(
            _in_store, os.environ.get("LAYERSCOPE_HOME", ""), function, *arguments
        ).result()


def _in_store(home: str, function: Callable[..., Any], *arguments: Any) -> Timed:
    os.environ["LAYERSCOPE_HOME"] = home
    return timed(function, *arguments)


def timed_context(config: RunConfig) -> tuple[Context, dict[str, float]]:
    """A context with an empty cache, set up as the worker is, and when each stage began."""
    from engine.core.cache import Cache
    from engine.jobs.compute import open_context

    tune_process()
    stages: dict[str, float] = {}

    def note(progress: Progress) -> None:
        stages.setdefault(progress.name, time.perf_counter())

    cache = Cache(Path(mkdtemp(dir=paths.home())))
    return open_context(config, stored_run, cache, Progress(note)), stages


def header() -> None:
    print(f"This machine's float32 matrix product: {machine_rate() / 1e9:,.0f} GFLOP/s.\n")
    titles = ("Case", "Layerscope", "Baseline", "Ratio", "Peak memory", "Of that rate", "Notes")
    print(f"| {' | '.join(titles)} |\n|{' --- |' * len(titles)}")


def row(case: str, ours: Timed | float, baseline: float | None = None, remark: str = "") -> None:
    seconds, machine = ours, " | "
    if isinstance(ours, Timed):
        seconds, machine = ours.seconds, f"{ours.peak_gb:.1f} GB | {ours.rate / machine_rate():.0%}"
    assert isinstance(seconds, float)
    versus = f"{_figure(baseline)} s | {_figure(baseline / seconds)}" if baseline else " | "
    print(f"| {case} | {_figure(seconds)} s | {versus} | {machine} | {remark} |", flush=True)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
