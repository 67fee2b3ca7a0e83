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
from typing import Any


@dataclass(frozen=True)
class Inputs:
    model: str = "gpt2"
    data: str = "language"
    """Labelled text, as for `layerscope probe --data`."""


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


def row(case: str, ours: float, baseline: float | None = None, remark: str = "") -> None:
    versus = f"{baseline:,.2f} s | {baseline / ours:,.1f}x" if baseline else " | "
    print(f"| {case} | {ours:,.3g} s | {versus} | {remark} |", flush=True)
