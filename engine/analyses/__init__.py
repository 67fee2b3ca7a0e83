"""The list of analyses. The command line, the jobs and the store work from this alone."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

from engine.analyses.lens.config import LensConfig, TrajectoryConfig
from engine.analyses.lens.tables import LENS_TABLES, TRAJECTORY_TABLES
from engine.analyses.privacy.config import FrontierConfig, InvertConfig
from engine.analyses.privacy.tables import FRONTIER_TABLES, INVERSION_TABLES
from engine.analyses.probes.config import NeuronsConfig, ProbeConfig
from engine.analyses.probes.tables import NEURON_TABLES, PROBE_TABLES
from engine.analyses.transcoder.config import CltConfig, GraphConfig
from engine.analyses.transcoder.tables import CLT_TABLES, GRAPH_TABLES
from engine.core.config import RunConfig


@dataclass(frozen=True)
class Analysis:
    """Functions are named "module:function", within the config's package, and load on first use."""

    config: type[RunConfig]
    tables: dict[str, str]  # Name -> SQL columns, less run_id.
    cost: str  # (config, the model's sizes) -> Cost
    run: str = "run:run"  # (config, context) -> Outcome
    report: str = "report:report"  # (tables) -> text for a terminal
    share: str | None = None  # (config, context, part, parts) -> the cache keys that it filled
    follow_up: bool = False  # It is shown, exported and deleted with the run that it builds on.

    def function(self, role: str) -> Any:
        module, name = getattr(self, role).split(":")
        return getattr(import_module(f"..{module}", self.config.__module__), name)


def _follow_up(config: type[RunConfig], tables: dict[str, str], module: str, name: str) -> Analysis:
    functions = (f"costs:{name}_cost", f"{module}:run", f"report:{name}_report")
    return Analysis(config, tables, *functions, follow_up=True)


ANALYSES = {
    analysis.config.kind: analysis
    for analysis in (
        Analysis(ProbeConfig, PROBE_TABLES, "costs:probe_cost"),
        _follow_up(NeuronsConfig, NEURON_TABLES, "neurons", "neurons"),
        Analysis(LensConfig, LENS_TABLES, "costs:lens_cost"),
        _follow_up(TrajectoryConfig, TRAJECTORY_TABLES, "trajectory", "trajectory"),
        Analysis(FrontierConfig, FRONTIER_TABLES, "costs:frontier_cost", share="run:share"),
        _follow_up(InvertConfig, INVERSION_TABLES, "invert", "inversion"),
        Analysis(CltConfig, CLT_TABLES, "costs:clt_cost"),
        _follow_up(GraphConfig, GRAPH_TABLES, "graph", "graph"),
    )
}
