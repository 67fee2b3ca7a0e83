"""Layerscope from Python: a verb for each analysis, and the `Run` that it returns."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, Unpack

from pydantic import ValidationError

from engine.analyses.lens.config import LensConfig
from engine.analyses.privacy.config import UNQUANTISED, FrontierConfig, NoiseShape, Subspace
from engine.analyses.probes.config import ProbeConfig
from engine.analyses.transcoder.config import CltConfig
from engine.core.config import ModelConfig, RunConfig, field_errors
from engine.core.errors import InputError
from engine.core.outcome import StoredRun
from engine.jobs.lineage import pin_parents, with_parents
from engine.jobs.records import list_jobs
from engine.jobs.runner import run_here
from engine.keywords import CltKeywords, FrontierKeywords, LensKeywords, ProbeKeywords
from engine.model.source import is_name
from engine.store import queries, uploads
from engine.store.report import run_text
from engine.text.cells import cell_text
from engine.text.memory import as_file

if TYPE_CHECKING:
    import pandas as pd

    from engine.analyses.lens.lens import Lens
    from engine.analyses.privacy.release import Release
    from engine.analyses.probes.probe import Probe
    from engine.analyses.transcoder.clt import Transcoder

Verb = TypeVar("Verb", bound=Callable[..., Any])


class Run:
    """A stored run. It prints as its report, and has its tables and what it fitted."""

    def __init__(self, stored: StoredRun, loaded: tuple[Any, Any] | None = None) -> None:
        self._stored = with_parents(stored, queries.stored_run)
        self._loaded = loaded
        self.id: str = stored.id
        self.kind: str = stored.manifest["kind"]
        self.config: dict[str, Any] = stored.manifest["config"]
        self.tables: Mapping[str, pd.DataFrame] = stored.tables

    def __repr__(self) -> str:
        return run_text(self._stored.manifest, self.tables)

    def probe(
        self,
        label: str | int | None = None,
        layer: int | None = None,
        k: int | Literal["dense"] | None = None,
    ) -> Probe:
        """One of a probe run's probes: by default at its best layer, with the largest k.

        Of the classes 0 and 1, or false and true, it is by default the probe for 1 or true.
        """
        return replace(self._fitted("probe")(label, layer, k), loaded=self._loaded)

    @property
    def lens(self) -> Lens:
        """A lens run's tuned lens."""
        return self._fitted("lens")

    def release(
        self,
        *,
        layer: int | None = None,
        subspace: Subspace = "full",
        k: int | None = None,
        draw: int = 0,
        bits: int = UNQUANTISED,
        noise: float = 0,
        noise_shape: NoiseShape | Literal["none"] = "isotropic",
    ) -> Release:
        """One of a frontier run's releases, named as in `frontier_points`."""
        return self._fitted("frontier")(
            layer=layer,
            subspace=subspace,
            k=k,
            draw=draw,
            bits=bits,
            noise=noise,
            noise_shape=noise_shape,
        )

    @property
    def transcoder(self) -> Transcoder:
        """A clt run's cross-layer transcoder."""
        return self._fitted("clt")

    def _fitted(self, kind: str) -> Any:
        if self.kind != kind:
            raise InputError(f"{self.id} is a {self.kind} run, not a {kind} run.")
        return self._read

    @cached_property
    def _read(self) -> Any:
        return self._stored.fitted()


def load(run_id: str) -> Run:
    """A stored run, by its id or any unique start of that."""
    return Run(queries.load_run(run_id))


def run(
    config: RunConfig, progress: bool = True, *, model: Any = None, tokenizer: Any = None
) -> str:
    """Run any config here and now, store its results, and return the run's id.

    A loaded `model`, with its `tokenizer`, is studied in place of the one that the config names.
    A follow-up of a run on a loaded model needs that model again.
    """
    if is_name(model, tokenizer):
        if model is not None:
            raise InputError(
                "Name a model in the config. This keyword is for a loaded one.", "model"
            )
        return run_here(config, progress)
    from engine.model.live import live_model  # Loads torch.

    if getattr(config, "matrix", None) or getattr(config, "revision", None):
        raise InputError("A loaded model goes with neither a matrix nor a revision.", "model")
    live = live_model(model, tokenizer)
    if config.device not in ("auto", live.device.type, str(live.device)):
        raise InputError(f"The model is on {live.device}. Move it yourself first.", "device")
    if "dtype" not in config.automatic and config.dtype != live.dtype:
        raise InputError(f"The model is in {live.dtype}. Convert it yourself first.", "dtype")
    config = pin_parents(config, queries.stored_run)  # A changed copy has every setting given.
    own = {"model": live.name} if isinstance(config, ModelConfig) and not config.parents() else {}
    return run_here(config.changed(**own, dtype=live.dtype), progress, live)


def _with_keywords_of(config: type[RunConfig]) -> Callable[[Verb], Verb]:
    """Show a config's settings and their descriptions in a verb's signature and help."""

    def described(verb: Verb) -> Verb:
        signature = inspect.signature(verb)
        *parameters, _ = signature.parameters.values()
        lines = [inspect.getdoc(verb) or "", "", "Settings:"]
        for name, field in config.model_fields.items():
            lines.append(f"    {name}: {' '.join((field.description or '').split())}")
            if name not in signature.parameters:
                kind = inspect.Parameter.KEYWORD_ONLY
                parameters.append(inspect.Parameter(name, kind, default=field.default))
        verb.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        verb.__doc__ = "\n".join(lines)
        return verb

    return described


@_with_keywords_of(ProbeConfig)
def probe(
    model: Any = None,
    data: Any = None,
    *,
    labels: Iterable[Any] | None = None,
    tokenizer: Any = None,
    progress: bool = True,
    **settings: Unpack[ProbeKeywords],
) -> Run:
    """Find which neurons hold a concept. The run's `probe()` then scores new text.

    `model` may be a loaded Transformers or PEFT model, with its `tokenizer`. `data` may be a
    DataFrame, a `datasets.Dataset`, texts with their `labels`, or an array with its `labels`.
    """
    given: dict[str, Any] = {"data": data, **settings}
    _config(ProbeConfig, given | {"data": None, "matrix": None})  # Before any data is saved.
    source = "matrix" if _in_memory(given.get("matrix")) else "data"
    if labels is not None and not _in_memory(given[source]):
        raise InputError("These go with texts or an array. A file has its own.", "labels")
    with _saving() as save:
        if _in_memory(given[source]):
            saved = save(given.pop(source), labels)
            given["matrix" if saved.suffix == ".npz" else source] = saved
        if _in_memory(given.get("data")):  # A table of labels for the matrix.
            given["data"] = save(given["data"])
        if given.get("matrix") and model is not None:
            raise InputError("An array holds activations already, so it needs no model.", "model")
        return _start(ProbeConfig, given, model, tokenizer, progress)


@_with_keywords_of(LensConfig)
def lens(
    model: Any = None,
    corpus: Any = None,
    *,
    tokenizer: Any = None,
    progress: bool = True,
    **settings: Unpack[LensKeywords],
) -> Run:
    """See when the prediction forms. The run's `lens` is the tuned lens.

    `model` may be a loaded model with its `tokenizer`, and `corpus` may be texts or a table.
    """
    return _start(LensConfig, {"corpus": corpus, **settings}, model, tokenizer, progress)


@_with_keywords_of(FrontierConfig)
def frontier(
    model: Any = None,
    corpus: Any = None,
    *,
    tokenizer: Any = None,
    progress: bool = True,
    **settings: Unpack[FrontierKeywords],
) -> Run:
    """Weigh what a released state gives away against its cost. The run's `release()` gives one.

    `model` may be a loaded model with its `tokenizer`, and `corpus` may be texts or a table.
    """
    return _start(FrontierConfig, {"corpus": corpus, **settings}, model, tokenizer, progress)


@_with_keywords_of(CltConfig)
def clt(
    model: Any = None,
    corpus: Any = None,
    *,
    tokenizer: Any = None,
    progress: bool = True,
    **settings: Unpack[CltKeywords],
) -> Run:
    """Train a cross-layer transcoder and class its features. It is the run's `transcoder`.

    `model` may be a loaded model with its `tokenizer`, and `corpus` may be texts or a table.
    """
    return _start(CltConfig, {"corpus": corpus, **settings}, model, tokenizer, progress)


def _start(
    kind: type[RunConfig], given: dict[str, Any], model: Any, tokenizer: Any, progress: bool
) -> Run:
    if _in_memory(given.get("corpus")):
        _config(kind, given | {"corpus": None})  # Before any text is saved.
        with _saving() as save:
            saved = given | {"corpus": save(given["corpus"])}
            return _start(kind, saved, model, tokenizer, progress)
    if is_name(model, tokenizer):
        return load(run(_config(kind, given | {"model": model}), progress))
    run_id = run(_config(kind, given), progress, model=model, tokenizer=tokenizer)
    return Run(queries.load_run(run_id), (model, tokenizer))


def _config(kind: type[RunConfig], given: dict[str, Any]) -> RunConfig:
    """A config from keywords. None is a keyword left out, and a Run stands for its id."""
    settings = {
        name: x.id if isinstance(x, Run) else x for name, x in given.items() if x is not None
    }
    if "positive_label" in settings:  # A class is named as in the data, so perhaps by a Boolean.
        settings["positive_label"] = cell_text(settings["positive_label"])
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        name, complaint = next(iter(field_errors(error).items()))
        raise InputError(f"{name}: {complaint}" if name else complaint, name or None) from error


def _in_memory(data: Any) -> bool:
    return data is not None and not isinstance(data, str | Path)


@contextmanager
def _saving() -> Iterator[Callable[..., Path]]:
    """Saves data as files in the store, so that their run is repeated and deleted like any other.

    If the block fails there is no run to delete, so files that nothing else uses are removed now.
    """
    saved: list[str] = []

    def save(data: Any, labels: Any = None) -> Path:
        path = uploads.keep(*as_file(data, labels))
        saved.append(str(path))
        return path

    try:
        yield save
    except BaseException:
        if saved:
            live = [job.config for job in list_jobs() if job.live]
            uploads.remove_unused([{"data": saved}], [*live, *queries.configs().values()])
        raise
