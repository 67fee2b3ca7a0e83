import hashlib
import time
from pathlib import Path

import httpx2
import pytest
from huggingface_hub import constants
from huggingface_hub.utils import _http

from engine import ProbeConfig
from engine.core.errors import InputError
from engine.model.opening import forget_model, reopen_model
from engine.model.sizes import model_sizes
from engine.model.source import fingerprint
from tests.engine.model.conftest import IDS, assert_same_model, opened, with_lora
from tests.tiny import reference


class Hub:
    """Answers the hub client's requests in this process. `fail` may answer one with a status."""

    def __init__(self):
        self.commits = {}
        self.fail = lambda path: None

    def push(self, name, folder):
        commit = hashlib.sha1(str(folder).encode()).hexdigest()
        self.commits[name, commit] = self.commits[name, "main"] = (commit, Path(folder))
        return commit

    def __call__(self, request):
        if status := self.fail(request.url.path):
            return httpx2.Response(status)
        owner, name, *rest = request.url.path.removeprefix("/api/models").strip("/").split("/")
        action, revision, *file = rest or ("revision", "main")
        if (f"{owner}/{name}", revision) not in self.commits:
            return httpx2.Response(404, headers={"X-Error-Code": "RepoNotFound"})
        commit, folder = self.commits[f"{owner}/{name}", revision]
        headers = {"X-Repo-Commit": commit}
        if action == "revision":
            return httpx2.Response(200, json={"id": f"{owner}/{name}", "sha": commit})
        if action == "tree":
            return httpx2.Response(200, json=[])
        if not folder.joinpath(*file).is_file():
            return httpx2.Response(404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        content = folder.joinpath(*file).read_bytes()
        headers["ETag"] = hashlib.sha1(content).hexdigest()
        return httpx2.Response(200, headers=headers, content=content)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = Hub()
    monkeypatch.setattr(_http, "_GLOBAL_CLIENT", None)
    monkeypatch.setattr(
        _http, "_GLOBAL_CLIENT_FACTORY", lambda: httpx2.Client(transport=httpx2.MockTransport(hub))
    )
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    return hub


def test_a_model_loads_at_the_commit_that_names_it(hub, tiny):
    first = hub.push("lab/model", tiny())
    model = opened("lab/model")
    second = hub.push("lab/model", tiny(seed=1))
    assert model.weights == first
    assert_same_model(model, reference(tiny())[0])
    assert opened("lab/model").weights == second
    assert_same_model(reopen_model("lab/model", None, first, ProbeConfig()), reference(tiny())[0])


def test_an_adapter_and_its_base_are_pinned_and_work_offline(hub, tiny, tmp_path):
    adapted = with_lora(reference(tiny("gpt_neox"))[0])
    adapted.peft_config["default"].base_model_name_or_path = "lab/base"
    adapted.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    commits = [
        hub.push("lab/adapter", tmp_path / "adapter"),
        hub.push("lab/base", tiny("gpt_neox")),
    ]
    weights = fingerprint("lab/adapter", None)
    assert weights == "+".join(commits) and model_sizes("lab/adapter", None).width == 32
    assert_same_model(opened("lab/adapter"), adapted)

    def unplugged(path):
        raise httpx2.ConnectError("No route to host.")

    hub.fail = unplugged
    assert fingerprint("lab/adapter", None) == weights
    with pytest.raises(InputError, match="cannot be reached"):
        opened("lab/other")

    hub.fail = lambda path: None
    hub.push("lab/base", tiny("gpt_neox", seed=1))
    assert fingerprint("lab/adapter", None) != weights
    forget_model()
    assert_same_model(reopen_model("lab/adapter", None, weights, ProbeConfig()), adapted)


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_hub_is_retried_and_then_named(hub, tiny, status):
    commit = hub.push("lab/model", tiny())
    hub.fail = lambda path: status
    with pytest.raises(InputError, match=f"outage.*{status}"):
        opened("lab/model")
    failures = iter([status] * 4)
    hub.fail = lambda path: next(failures, None)
    assert opened("lab/model").weights == commit
    hub.fail = lambda path: status  # Now only the config is downloaded.
    with pytest.raises(InputError, match=f"outage.*{status}"):
        opened("lab/model").logits(IDS)


def test_a_mirror_may_answer_a_bare_404_for_a_missing_file(hub, tiny):
    commit = hub.push("lab/model", tiny())
    hub.fail = lambda path: 404 if path.endswith("adapter_config.json") else None
    assert fingerprint("lab/model", None) == commit


def test_an_unknown_name_is_no_outage(hub):
    with pytest.raises(InputError, match="neither a folder nor a model"):
        opened("lab/typo")


def test_a_downloaded_model_loads_in_an_outage(hub, tiny):
    hub.push("lab/model", tiny())
    before = opened("lab/model").logits(IDS)
    forget_model()
    hub.fail = lambda path: 503
    assert opened("lab/model").logits(IDS).equal(before)
