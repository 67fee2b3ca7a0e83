"""Layerscope's engine. Each name loads on first use, so importing the package is instant."""

from importlib import import_module
from typing import Any

_HOMES = {
    "run": "engine.jobs.runner",
    "query": "engine.store.queries",
    "annotate": "engine.store.editing",
    "export_run": "engine.store.archive",
    "import_runs": "engine.store.archive",
    "LayerscopeError": "engine.core.errors",
    "ConvergenceError": "engine.core.errors",
    "CltConfig": "engine.analyses.transcoder.config",
    "GraphConfig": "engine.analyses.transcoder.config",
    "FrontierConfig": "engine.analyses.privacy.config",
    "InvertConfig": "engine.analyses.privacy.config",
    "LensConfig": "engine.analyses.lens.config",
    "TrajectoryConfig": "engine.analyses.lens.config",
    "fit_tuned_lens": "engine.analyses.lens.api",
    "NeuronsConfig": "engine.analyses.probes.config",
    "ProbeConfig": "engine.analyses.probes.config",
    "fit_sparse_probe": "engine.analyses.probes.fit.api",
    "sweep_sparse_probe": "engine.analyses.probes.fit.api",
    "sweep_one_vs_rest": "engine.analyses.probes.fit.api",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'engine' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
