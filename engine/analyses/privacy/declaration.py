"""Frontier runs and inversions, as the rest of Layerscope knows them."""

from engine.analyses.privacy.config import FrontierConfig, InvertConfig
from engine.analyses.privacy.tables import FRONTIER_TABLES, INVERSION_TABLES
from engine.core.analysis import Analysis, Deferred

FRONTIER = Analysis(
    config=FrontierConfig,
    tables=FRONTIER_TABLES,
    run=Deferred("engine.analyses.privacy.run:run_frontier"),
    cost=Deferred("engine.analyses.privacy.costs:frontier_cost"),
    headline=Deferred("engine.analyses.privacy.report:frontier_headline"),
    finding=Deferred("engine.analyses.privacy.report:frontier_finding"),
    report=Deferred("engine.analyses.privacy.report:frontier_report"),
    fitted=Deferred("engine.analyses.privacy.stored:StoredReleases"),
    share=Deferred("engine.analyses.privacy.run:share_frontier"),
)
INVERSION = Analysis(
    config=InvertConfig,
    tables=INVERSION_TABLES,
    run=Deferred("engine.analyses.privacy.invert:run_inversion"),
    cost=Deferred("engine.analyses.privacy.costs:inversion_cost"),
    headline=Deferred("engine.analyses.privacy.report:inversion_headline"),
    finding=Deferred("engine.analyses.privacy.report:inversion_sentence"),
    report=Deferred("engine.analyses.privacy.report:inversion_report"),
    follow_up=True,
)
