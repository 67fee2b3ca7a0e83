"""Finding a model and its adapter, and naming their exact weights without loading them."""

import contextlib
import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import xxhash

from engine.core.errors import InputError
from engine.model.hub import HubUnreachableError, hub_file, no_such_model

LIVE = "live-"  # Starts the identity of a model that the caller had loaded.
LOADED = " (loaded)"  # Ends the name of such a model.
MODEL_FILES = {".json", ".safetensors", ".bin", ".model", ".txt"}
CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
BASE_LINK = ".layerscope-base"  # In a copy of an adapter's folder, leads to the copy of its base.
WEIGHTS = (  # In the order in which Transformers looks for them.
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


@dataclass(frozen=True)
class Repository:
    """A local folder, or a hub repository at one commit."""

    name: str
    folder: Path  # For a hub repository, the commit's folder in the download cache.
    commit: str | None
    is_adapter: bool

    def version(self) -> str:
        """The commit, or a hash of the folder's weights, config and tokenizer."""
        if self.commit:
            return self.commit
        digest = xxhash.xxh3_128()
        for file in self._model_files():
            digest.update(file.name.encode() + file_hash(file))
        return digest.hexdigest()

    def stamps(self) -> list[tuple[Path, int]]:
        """When each of a folder's files was last written. A commit's files never change."""
        if self.commit:
            return []
        return [(file, file.stat().st_ctime_ns) for file in self._model_files()]

    def file(self, name: str) -> Path | None:
        """One of its files, downloaded if need be, or None if it has none of that name."""
        if self.commit:
            return hub_file(self.name, name, self.commit, latest=False)
        return self.folder / name if (self.folder / name).is_file() else None

    def require_one(self, names: Sequence[str]) -> None:
        """Have the first of these files that exists at hand, or refuse."""
        downloaded = any((self.folder / name).is_file() for name in names)
        if not downloaded and not any(self.file(name) for name in names):
            raise InputError(f"{self.name} has no {names[0]}.", "model")

    def read_json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / name).read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"The {name} of {self.name} is not a JSON object.", "model") from error

    def _model_files(self) -> list[Path]:
        return [file for file in sorted(self.folder.iterdir()) if file.suffix in MODEL_FILES]


@dataclass(frozen=True)
class Source:
    """The files that a model's name stands for: base weights, and perhaps an adapter on them."""

    name: str
    base: Repository
    adapter: Repository | None = None

    def fingerprint(self) -> str:
        """The base's version, or the adapter's and the base's joined by a plus sign."""
        return "+".join(repository.version() for repository in self._repositories())

    @contextlib.contextmanager
    def unchanged(self, weights: str) -> Iterator[None]:
        """Stop unless the files have the fingerprint `weights` from start to end of the block."""
        before = self._stamps()
        changed = InputError(
            f"The files of {self.name} changed while it was loading. "
            "Run again once nothing is writing to them.",
            "model",
        )
        if before is None or self.fingerprint() != weights:
            raise changed
        try:
            yield
        finally:  # Also after a failure, which a half-written file explains best.
            if self._stamps() != before:
                raise changed

    def _stamps(self) -> list[list[tuple[Path, int]]] | None:
        try:
            return [repository.stamps() for repository in self._repositories()]
        except FileNotFoundError:
            return None

    def _repositories(self) -> list[Repository]:
        return [self.adapter, self.base] if self.adapter else [self.base]


def is_name(model: object, tokenizer: object) -> bool:
    """Whether a Python caller's `model` is a name or a folder, and so brings its own tokenizer."""
    named = model is None or isinstance(model, str | Path)
    if named and tokenizer is not None:
        raise InputError("A tokenizer goes only with a loaded model.", "tokenizer")
    return named


def require_named(name: str) -> None:
    """Refuse the name of a model that was loaded in a Python process: it has no files."""
    if name.endswith(LOADED):
        raise InputError(
            f"{name} was a model in a Python process, so it cannot be opened again. Pass it from "
            "Python, with its tokenizer: engine.run(config, model=m, tokenizer=t).",
            "model",
        )


def fingerprint(name: str, revision: str | None) -> str:
    """The identity of the weights that a name and revision stand for now."""
    return find_source(name, revision).fingerprint()


def find_source(
    name: str, revision: str | None, latest: bool = True, base_revision: str | None = None
) -> Source:
    """The files of a folder or hub name. `base_revision` pins an adapter's base on the hub.

    Unless the `latest` is wanted, what was downloaded before spares requests.
    """
    require_named(name)
    if revision and Path(name).is_dir():
        raise InputError(f"{name} is a folder: only a model on the hub has revisions.", "revision")
    found = _repository(name, revision, latest)
    if not found.is_adapter:
        return Source(name, found)
    if not found.commit and _holds_weights(found.folder):
        return Source(name, found, found)
    settings = found.read_json(ADAPTER_CONFIG)
    base_name = settings.get("base_model_name_or_path")
    if not base_name or not isinstance(base_name, str):
        raise InputError(f"{name} is an adapter, and its {ADAPTER_CONFIG} names no base.", "model")
    if (found.folder / BASE_LINK).is_dir():
        return Source(name, Repository(base_name, found.folder / BASE_LINK, None, False), found)
    try:
        base = _repository(base_name, base_revision or settings.get("revision"), latest)
    except InputError as error:
        raise InputError(f"{name} is an adapter for {base_name}. {error}", "model") from error
    if base.is_adapter:
        message = f"{name} is an adapter for {base_name}, which is itself an adapter."
        raise InputError(f"{message} Merge that one into its base first.", "model")
    return Source(name, base, found)


def local_base(folder: Path) -> Path | None:
    """The folder of the base that an adapter's folder names, or None if it needs no other."""
    if not (folder / ADAPTER_CONFIG).is_file():
        return None
    source = find_source(str(folder), None, latest=False)
    if source.base.commit or source.base == source.adapter:
        return None
    return source.base.folder


def recorded_source(name: str, weights: str) -> Source:
    """The files that have the fingerprint `weights`, even if the hub has newer commits."""
    version, _, base_version = weights.partition("+")
    on_hub = len(version) == 40  # A commit has 40 digits, and a folder's hash 32.
    source = find_source(name, version if on_hub else None, False, base_version or None)
    if source.adapter and not base_version:
        message = f"That run studied {name} without its adapter, so the weights have changed."
        raise InputError(f"{message} Run it again.", "model")
    if source.fingerprint() != weights:
        message = f"The weights of {name} have changed since that run, which had other weights."
        raise InputError(f"{message} Restore them, or run it again.", "model")
    return source


def _repository(name: str, revision: str | None, latest: bool) -> Repository:
    path = Path(name)
    if path.is_dir():
        is_adapter = (path / ADAPTER_CONFIG).is_file()
        if not is_adapter and not (path / CONFIG).is_file():
            raise InputError(f"{name} is not a model folder: it has no {CONFIG}.", "model")
        return Repository(name, path.absolute(), None, is_adapter)
    if path.is_absolute() or name.startswith((".", "~")) or name.count("/") > 1:
        raise InputError(f"There is no model folder at {name}.", "model")
    if config := hub_file(name, CONFIG, revision, latest):
        try:
            is_adapter = _has_adapter(name, config.parent)
        except InputError as error:  # Without the hub, a model is what has been downloaded of it.
            if not isinstance(error, HubUnreachableError) and not _holds_weights(config.parent):
                raise
            is_adapter = False
        return Repository(name, config.parent, config.parent.name, is_adapter)
    if adapter := hub_file(name, ADAPTER_CONFIG, revision, latest):
        return Repository(name, adapter.parent, adapter.parent.name, True)
    if revision:
        raise InputError(f"The hub has no model {name} with a revision {revision}.", "revision")
    raise no_such_model(name)


@lru_cache(maxsize=64)
def _has_adapter(name: str, snapshot: Path) -> bool:
    """Whether a downloaded commit has an adapter. It never changes, so the hub is asked once."""
    return hub_file(name, ADAPTER_CONFIG, snapshot.name, latest=False) is not None


def _holds_weights(folder: Path) -> bool:
    return any((folder / name).is_file() for name in WEIGHTS)


def file_hash(file: Path) -> bytes:
    return _hash(file, file.stat().st_size, file.stat().st_ctime_ns)


@lru_cache(maxsize=256)
def _hash(file: Path, _size: int, _changed: int) -> bytes:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, xxhash.xxh3_128).digest()
