"""Layerscope's engine. Each name loads on first use, so importing the package is instant."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from engine.activations.states import activations as activations
    from engine.analyses.lens.api import fit_tuned_lens as fit_tuned_lens
    from engine.analyses.lens.config import LensConfig as LensConfig
    from engine.analyses.lens.config import TrajectoryConfig as TrajectoryConfig
    from engine.analyses.lens.lens import Lens as Lens
    from engine.analyses.privacy.config import FrontierConfig as FrontierConfig
    from engine.analyses.privacy.config import InvertConfig as InvertConfig
    from engine.analyses.privacy.release import Release as Release
    from engine.analyses.probes.config import NeuronsConfig as NeuronsConfig
    from engine.analyses.probes.config import ProbeConfig as ProbeConfig
    from engine.analyses.probes.fit.api import fit_sparse_probe as fit_sparse_probe
    from engine.analyses.probes.fit.api import sweep_one_vs_rest as sweep_one_vs_rest
    from engine.analyses.probes.fit.api import sweep_sparse_probe as sweep_sparse_probe
    from engine.analyses.probes.probe import Probe as Probe
    from engine.analyses.transcoder.clt import Transcoder as Transcoder
    from engine.analyses.transcoder.config import CltConfig as CltConfig
    from engine.analyses.transcoder.config import GraphConfig as GraphConfig
    from engine.api import Run as Run
    from engine.api import clt as clt
    from engine.api import frontier as frontier
    from engine.api import lens as lens
    from engine.api import load as load
    from engine.api import probe as probe
    from engine.api import run as run
    from engine.core.errors import ConvergenceError as ConvergenceError
    from engine.core.errors import InputError as InputError
    from engine.core.errors import LayerscopeError as LayerscopeError
    from engine.store.archive import export_run as export_run
    from engine.store.archive import import_runs as import_runs
    from engine.store.editing import annotate as annotate
    from engine.store.queries import query as query
else:
    _NAMES = {
        "engine.activations.states": ["activations"],
        "engine.analyses.lens.api": ["fit_tuned_lens"],
        "engine.analyses.lens.config": ["LensConfig", "TrajectoryConfig"],
        "engine.analyses.lens.lens": ["Lens"],
        "engine.analyses.privacy.config": ["FrontierConfig", "InvertConfig"],
        "engine.analyses.privacy.release": ["Release"],
        "engine.analyses.probes.config": ["NeuronsConfig", "ProbeConfig"],
        "engine.analyses.probes.fit.api": [
            "fit_sparse_probe",
            "sweep_one_vs_rest",
            "sweep_sparse_probe",
        ],
        "engine.analyses.probes.probe": ["Probe"],
        "engine.analyses.transcoder.clt": ["Transcoder"],
        "engine.analyses.transcoder.config": ["CltConfig", "GraphConfig"],
        "engine.api": ["Run", "clt", "frontier", "lens", "load", "probe", "run"],
        "engine.core.errors": ["ConvergenceError", "InputError", "LayerscopeError"],
        "engine.store.archive": ["export_run", "import_runs"],
        "engine.store.editing": ["annotate"],
        "engine.store.queries": ["query"],
    }
    _HOMES = {name: module for module, names in _NAMES.items() for name in names}
    __all__ = list(_HOMES)

    # A package's first import sets its name here, which would hide the function `activations`.
    import_module("engine.activations")
    del globals()["activations"]

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'engine' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return __all__
