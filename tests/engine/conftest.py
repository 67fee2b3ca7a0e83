import gc
import shutil
from importlib import import_module

import pytest

import engine
from engine.core.process import tune_process
from engine.model.opening import forget_model
from engine.store import database, folders
from tests.engine.transcoder.conftest import SMALL

BUNDLED_EXAMPLES = database.EXAMPLES


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """Loading a model collects garbage. Frozen, the libraries' objects are not searched for it."""
    tune_process()
    import_module("engine.model.boot")
    forget_model()
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def no_examples(tmp_path, monkeypatch):
    """A new store starts empty, which is ten times faster than importing the example runs."""
    monkeypatch.setattr(database, "EXAMPLES", tmp_path / "no examples")


@pytest.fixture
def examples(no_examples, monkeypatch):
    """A new store gets the example runs, as a user's does."""
    monkeypatch.setattr(database, "EXAMPLES", BUNDLED_EXAMPLES)


@pytest.fixture(scope="session")
def shared_run(tmp_path_factory):
    """shared_run(config) puts a run in the test's store. Only its first caller computes it."""
    kept = {}

    def run(config):
        key = config.command()
        if key in kept:
            folders.publish_copies([kept[key]])
        else:
            folder = folders.locate(engine.run(config))
            kept[key] = shutil.copytree(folder, tmp_path_factory.mktemp("run") / folder.name)
        return kept[key].name

    return run


@pytest.fixture
def tiny_clt(shared_run, tiny):
    """The id of a small transcoder of the tiny GPT-2."""
    return shared_run(engine.CltConfig(model=tiny(), **SMALL))
