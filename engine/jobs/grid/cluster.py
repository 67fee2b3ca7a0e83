"""A grid's cells on Dask workers: one at a time on each, and only this process writes the store.

Tasks are placed here rather than by Dask, so that a worker keeps to the model that it has loaded,
and gets each file once.
"""

import io
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from engine.analyses import ANALYSES
from engine.core.errors import InputError, LayerscopeError, StoreBusyError
from engine.jobs.grid.plan import Cell, Report, claim, look_again
from engine.jobs.inputs import stamps, visible_files
from engine.jobs.lineage import ancestors, config_of
from engine.jobs.records import new_id
from engine.model.source import MODEL_FILES, local_base
from engine.store import archive, queries

POLL_SECONDS = 0.2
CONNECT_SECONDS = 10
MOST_ATTEMPTS = 3


@dataclass(eq=False)
class _Task:
    cell: Cell
    share: tuple[int, int] | None = None
    whole: "_Task | None" = None  # The task that a share is part of.
    cached: dict[str, bytes] = field(default_factory=dict)
    attempts: int = 0


@dataclass
class _Worker:
    model: object = None
    parcels: set[str] = field(default_factory=set)
    task: _Task | None = None
    future: Any = None


def on_cluster(address: str, cells: list[Cell], report: Report) -> Iterator[Cell]:
    """Run the open cells on a Dask cluster, and yield each as it ends."""
    try:
        from distributed import Client, Event
    except ImportError as error:
        message = "A scheduler needs Dask: install Layerscope with its `dask` extra."
        raise InputError(message, "scheduler") from error
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}.", "scheduler") from error
    with client:
        dispatcher = _Dispatcher(client, cells)
        try:
            while any(cell.open for cell in cells):
                yield from dispatcher.step()
                report(dispatcher.status)
                time.sleep(POLL_SECONDS)
        finally:
            if any(cell.open for cell in cells):  # Dask itself cannot stop a running task.
                with suppress(OSError):
                    Event(dispatcher.topic, client).set()


class _Dispatcher:
    def __init__(self, client: Any, cells: list[Cell]) -> None:
        self._client, self.topic = client, f"layerscope-{os.urandom(6).hex()}"
        self._workers: dict[str, _Worker] = {}
        self._waiting, self._stage = [_Task(cell) for cell in cells], ""
        client.subscribe_topic(self.topic, lambda event: setattr(self, "_stage", event[1]))

    @property
    def status(self) -> str:
        busy = sum(bool(worker.task) for worker in self._workers.values())
        return f"{busy} worker(s): {self._stage or 'Starting'}" if busy else "Waiting for workers"

    def step(self) -> Iterator[Cell]:
        if self._client.status != "running":
            raise LayerscopeError("The scheduler is gone. The finished cells are stored.")
        alive = self._client.scheduler_info(n_workers=-1)["workers"]
        if alive and not self._workers:
            self._share_out(len(alive))
        for address in alive:
            self._workers.setdefault(address, _Worker())
        for address, worker in self._workers.items():
            if (task := worker.task) and (worker.future.done() or address not in alive):
                self._collect(task, worker)
                if not task.cell.open:
                    yield task.cell
        for address in (
            x for x in alive if alive[x]["status"] == "running"
        ):  # Not paused for memory.
            if not self._workers[address].task and (task := self._choose(self._workers[address])):
                self._start(task, address)
                if not task.cell.open:
                    yield task.cell

    def _share_out(self, n_workers: int) -> None:
        """Spare workers take parts of the cells that can be shared."""
        each = n_workers // len(self._waiting) if self._waiting else 0
        for whole in [task for task in self._waiting if not task.share and not task.attempts]:
            parts = min(each, whole.cell.config.shares)
            if parts > 1 and ANALYSES[whole.cell.config.kind].share:
                self._waiting += [_Task(whole.cell, (n, parts), whole) for n in range(parts)]

    def _choose(self, worker: _Worker) -> _Task | None:
        """A worker's next task: one of its own model, else of a model no other has, else any."""
        running = [other.task for other in self._workers.values() if other.task]
        blocked = [task.whole for task in self._waiting + running]
        taken = {task.cell.config.language_model for task in running}

        def rank(task: _Task) -> tuple[bool, bool]:
            model = task.cell.config.language_model
            return model != worker.model, model in taken and model != worker.model

        ready = (task for task in self._waiting if task not in blocked and task.cell.open)
        return min(ready, key=rank, default=None)

    def _start(self, task: _Task, address: str) -> None:
        from engine.jobs.grid.remote import Order, carry_out

        worker, config = self._workers[address], task.cell.config
        self._waiting.remove(task)
        look_again(task.cell)
        if not task.cell.open:
            return
        try:
            earlier = list(ancestors(config, queries.stored_run))
            configs = [config, *map(config_of, earlier)]
            files = {str(x): _parcel(x, n) for c in configs for n, x in c.paths().items()}
            runs = {run.id: _parcel(queries.find_folder(run.id), "") for run in earlier}
            bases = _bases(files.values())
            needed = (*files.values(), *runs.values(), *bases.values())
            new = {x for x in needed if x.name not in worker.parcels}
            loads = [parcel.load() for parcel in new]
        except (LayerscopeError, OSError) as error:
            task.cell.error = str(error)
            return
        order = Order(
            new_id(config.kind),
            config.kind,
            config.asked(),
            task.cell.key,
            self.topic,
            {path: parcel.place for path, parcel in files.items()},
            {run_id: parcel.place for run_id, parcel in runs.items()},
            {adapter.place: base.place for adapter, base in bases.items()},
            task.share,
            task.cached,
        )
        where: dict[str, Any] = {"workers": [address]}
        try:
            sent = self._client.scatter(loads, hash=False, timeout=2, **where) if loads else []
        except OSError:  # The worker has just gone.
            self._retry(task)
            return
        worker.future = self._client.submit(carry_out, order, sent, pure=False, **where)
        worker.task, worker.model = task, config.language_model
        worker.parcels |= {parcel.name for parcel in new}

    def _collect(self, task: _Task, worker: _Worker) -> None:
        future, worker.task, worker.future = worker.future, None, None
        try:
            reply = future.result(timeout=60 if future.done() else 0.01)
        except Exception:  # A cell's own errors come as replies, so this is the cluster's.
            future.cancel()
            worker.parcels.clear()
            self._retry(task)
            return
        if task.whole:  # A share that failed is done by the whole, which then reports the cause.
            task.whole.cached |= reply.cached
        elif reply.error:
            task.cell.error = reply.error
            worker.parcels.clear()
        else:
            try:
                with claim(task.cell):
                    with suppress(StoreBusyError):
                        task.cell.run_id = queries.runs_by_inputs().get(task.cell.key)
                    if task.cell.open:
                        [task.cell.run_id] = archive.import_runs(io.BytesIO(reply.archive))
            except (LayerscopeError, OSError) as error:
                task.cell.error = str(error)

    def _retry(self, task: _Task) -> None:
        task.attempts += 1
        if task.attempts < MOST_ATTEMPTS:
            self._waiting.insert(0, task)
        elif not task.share:
            task.cell.error = (
                f"Its worker was lost {task.attempts} times, perhaps for lack of memory."
            )


@dataclass(frozen=True)
class _Parcel:
    """A file or a folder of the caller's, named by its path and by when its files changed."""

    name: str
    path: Path
    files: tuple[Path, ...]

    @property
    def place(self) -> str:
        return f"{self.name}/{self.path.name}"

    def load(self) -> tuple[str, dict[str, bytes]]:
        relative = {str(file.relative_to(self.path.parent)): file for file in self.files}
        return self.name, {name: file.read_bytes() for name, file in relative.items()}


def _parcel(path: Path, setting: str) -> _Parcel:
    files = [path] if path.is_file() else visible_files(path)
    if setting == "model":
        files = [file for file in files if file.parent == path and file.suffix in MODEL_FILES]
    if not files:
        raise InputError(f"{path} holds no files.", setting)
    return _Parcel(stamps(files), path, tuple(files))


def _bases(parcels: Iterable[_Parcel]) -> dict[_Parcel, _Parcel]:
    """For each parcel that is an adapter on a base in another folder, that folder's parcel."""
    return {x: _parcel(base, "model") for x in parcels if (base := local_base(x.path))}
