"""Timing, peak memory, and the rows that a benchmark prints."""

import multiprocessing
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from engine import paths
from engine.outcome import Context
from engine.process import tune_process
from engine.progress import Progress
from engine.store.queries import stored_run


@dataclass(frozen=True)
class Inputs:
    model: str = "gpt2"
    data: str = "language"
    """Labelled text, as for `layerscope probe --data`."""
    corpus: str = "english"
    """Unlabelled text, as for `layerscope lens --corpus`."""


@dataclass(frozen=True)
class Timed:
    seconds: float
    value: Any
    peak_gb: float


def timed(function: Callable[..., Any], *arguments: Any, repeats: int = 1) -> Timed:
    """The median time of some calls, the last value, and this process's peak memory so far."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        value = function(*arguments)
        times.append(time.perf_counter() - started)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return Timed(
        statistics.median(times), value, peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    )


def alone(function: Callable[..., Any], *arguments: Any) -> Timed:
    """Time one call in a new process, so that its imports and its memory are its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_in_store, os.environ["LAYERSCOPE_HOME"], function, *arguments).result()


def _in_store(home: str, function: Callable[..., Any], *arguments: Any) -> Timed:
    os.environ["LAYERSCOPE_HOME"] = home
    return timed(function, *arguments)


def timed_context() -> tuple[Context, dict[str, float]]:
    """A context with an empty cache, set up as the worker is, and when each stage began."""
    from engine.cache import Cache

    tune_process()
    stages: dict[str, float] = {}

    def note(progress: Progress) -> None:
        stages.setdefault(progress.name, time.perf_counter())

    cache = Cache(Path(mkdtemp(dir=paths.home())))
    return Context(Progress(note), cache, stored_run), stages


def row(case: str, ours: float, baseline: float | None = None, remark: str = "") -> None:
    versus = f"{baseline:,.2f} s | {baseline / ours:,.1f}x" if baseline else " | "
    print(f"| {case} | {ours:,.3g} s | {versus} | {remark} |", flush=True)
