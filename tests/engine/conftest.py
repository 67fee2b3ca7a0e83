import gc

import pytest

from engine.core.process import tune_process
from engine.store import database

BUNDLED_EXAMPLES = database.EXAMPLES


@pytest.fixture(scope="session", autouse=True)
def quick_collections():
    """Loading a model collects garbage. Frozen, the libraries' objects are not searched for it."""
    tune_process()
    import engine.model.boot  # noqa: F401

    gc.freeze()


@pytest.fixture(autouse=True)
def no_examples(tmp_path, monkeypatch):
    """A new store starts empty, which is ten times faster than importing the example runs."""
    monkeypatch.setattr(database, "EXAMPLES", tmp_path / "no examples")


@pytest.fixture
def examples(no_examples, monkeypatch):
    """A new store gets the example runs, as a user's does."""
    monkeypatch.setattr(database, "EXAMPLES", BUNDLED_EXAMPLES)
