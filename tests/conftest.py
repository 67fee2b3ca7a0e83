import csv
import functools
import random
import time

import psutil
import pytest
from hypothesis import settings

from engine.core.cache import Cache
from engine.core.outcome import Context
from engine.core.progress import Progress
from engine.jobs.compute import open_context
from engine.store.queries import stored_run
from tests.tiny import save_tiny

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Each test has a store of its own, and leaves no worker behind."""
    path = tmp_path / "store [1]" / "a=7"  # Names that break globs and Hive partitions.
    monkeypatch.setenv("LAYERSCOPE_HOME", str(path))
    yield path
    if (path / "worker.log").exists():
        for worker in workers_of(path):
            worker.kill()


def workers_of(home):
    return [
        process
        for process in psutil.process_iter(["cmdline", "cwd"])
        if process.info["cwd"] == str(home) and "engine.jobs.worker" in process.info["cmdline"]
    ]


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """tiny(family) is the folder of a three-block random model."""

    @functools.cache
    def folder(family="gpt2", **changes):
        return save_tiny(tmp_path_factory.mktemp(family), family, **changes)

    return folder


@pytest.fixture
def context(tmp_path):
    """A cache and a progress, for the parts of an analysis that need no model of their own."""
    return Context(Progress(), Cache(tmp_path / "cache"))


def called(function, config, context, *more):
    """Call part of an analysis with the config's own model and parents, on the test's cache."""
    return function(
        config, open_context(config, stored_run, context.cache, context.progress), *more
    )


def write_pairs(path, n=80, labels=("letters", "digits")):
    """Two classes that any model tells apart: words, and numbers."""
    draw = random.Random(0)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label"])
        for row in range(n):
            alphabet = ("abcdefg", "0123456")[row % 2]
            words = ("".join(draw.choices(alphabet, k=4)) for _ in range(draw.randint(2, 7)))
            writer.writerow([" ".join(words), labels[row % 2]])
    return str(path)


@pytest.fixture
def pairs(tmp_path):
    return write_pairs(tmp_path / "pairs.csv")
