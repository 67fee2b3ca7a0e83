"""What a Dask worker does. It has no store: files come in, and a run archive goes back."""

import io
import shutil
import threading
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from distributed import Event, get_worker

from engine.analyses import ANALYSES
from engine.core.errors import CancelledError
from engine.core.outcome import StoredRun
from engine.core.process import tune_process
from engine.core.progress import Progress
from engine.jobs.estimates import estimate
from engine.jobs.runner import failure_text
from engine.model.source import BASE_LINK
from engine.store import archive, folders

REPORT_SECONDS = 1
_ONE_AT_A_TIME = (
    threading.Lock()
)  # Two grids may share a worker, and its model has one set of hooks.


@dataclass(frozen=True)
class Order:
    run_id: str
    kind: str
    config: dict[str, Any]
    key: str
    topic: str  # Progress is logged under this name, and an event of this name cancels.
    files: dict[str, str]  # Each path of the caller's, and where it is among the worker's parcels.
    parents: dict[str, str]  # Likewise for stored runs, by id.
    bases: dict[str, str]  # Among the parcels, each adapter's place and its base's.
    share: tuple[int, int] | None = None  # Do only part i of n, and return its cache entries.
    cached: dict[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class Reply:
    archive: bytes = b""
    cached: dict[str, bytes] = field(default_factory=dict)
    error: str | None = None


def carry_out(order: Order, parcels: list[Any]) -> Reply:
    """Do an order on a worker. `parcels` are the new ones: each a name, and files by path."""
    root = Path(get_worker().local_directory) / "layerscope"
    with _ONE_AT_A_TIME:
        try:
            root.mkdir(mode=0o700, exist_ok=True)
            for name, files in parcels:
                _unpack(root, name, files)
            for adapter, base in order.bases.items():
                link = root / adapter / BASE_LINK
                link.unlink(missing_ok=True)
                link.symlink_to(root / base)
            return _compute(order, root)
        except Exception as error:
            message = failure_text(error)
            for theirs, ours in order.files.items():
                message = message.replace(str(root / ours), theirs)
            return Reply(error=message)


def _unpack(root: Path, name: str, files: dict[str, bytes]) -> None:
    if not (root / name).exists():
        with TemporaryDirectory(dir=root) as scratch:
            for relative, content in files.items():
                path = Path(scratch, name, relative)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            shutil.move(Path(scratch, name), root / name)


def _compute(order: Order, root: Path) -> Reply:
    import torch

    from engine.core.cache import Cache
    from engine.jobs.compute import compute, open_context

    tune_process()
    torch.set_num_threads(get_worker().state.nthreads)  # Dask starts its workers with one.
    started, analysis, cache = time.monotonic(), ANALYSES[order.kind], Cache(root / "cache")

    def local(kind: str, config: dict[str, Any]) -> dict[str, Any]:
        moved = (n for n in ANALYSES[kind].config.path_fields() if config.get(n) in order.files)
        return config | {name: str(root / order.files[config[name]]) for name in moved}

    def stored(run_id: str, kind: str) -> StoredRun:
        run = folders.stored_at(root / order.parents[run_id])
        return replace(run, manifest=run.manifest | {"config": local(kind, run.manifest["config"])})

    config = analysis.config(**local(order.kind, order.config))
    estimate(config, stored).require_room(root)
    cache.put_files(order.cached)
    context = open_context(config, stored, cache, Progress(_Reporter(order)))
    try:
        if order.share and analysis.share:
            return Reply(cached=cache.files(analysis.share(config, context, *order.share)))
        outcome = compute(config, context, order.key)
    finally:
        cache.trim()
    theirs = {str(root / ours): path for path, ours in order.files.items()}
    model = theirs.get(outcome.origin.model, outcome.origin.model)
    outcome = replace(outcome, origin=replace(outcome.origin, model=model))
    asked = config.model_copy(update={name: order.config[name] for name in config.path_fields()})
    with TemporaryDirectory(dir=root) as scratch:
        folder, packed = Path(scratch, order.run_id), io.BytesIO()
        folders.write(folder, asked, outcome, time.monotonic() - started)
        archive.pack([folder], packed, keep_paths=True)
    return Reply(packed.getvalue())


class _Reporter:
    def __init__(self, order: Order) -> None:
        self._order, self._last = order, 0.0

    def __call__(self, progress: Progress) -> None:
        if time.monotonic() - self._last > REPORT_SECONDS:
            self._last = time.monotonic()
            if Event(self._order.topic).is_set():
                raise CancelledError("The grid was cancelled.")
            get_worker().log_event(self._order.topic, progress.name)
