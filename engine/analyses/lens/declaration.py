"""Lens runs and trajectories, as the rest of Layerscope knows them."""

from engine.analyses.lens.config import LensConfig, TrajectoryConfig
from engine.analyses.lens.tables import LENS_TABLES, TRAJECTORY_TABLES
from engine.core.analysis import Analysis, Deferred

LENS = Analysis(
    config=LensConfig,
    tables=LENS_TABLES,
    run=Deferred("engine.analyses.lens.run:run_lens"),
    cost=Deferred("engine.analyses.lens.costs:lens_cost"),
    headline=Deferred("engine.analyses.lens.report:lens_headline"),
    finding=Deferred("engine.analyses.lens.report:lens_finding"),
    report=Deferred("engine.analyses.lens.report:lens_report"),
    fitted=Deferred("engine.analyses.lens.lens:stored_lens"),
)
TRAJECTORY = Analysis(
    config=TrajectoryConfig,
    tables=TRAJECTORY_TABLES,
    run=Deferred("engine.analyses.lens.trajectory:run_trajectory"),
    cost=Deferred("engine.analyses.lens.costs:trajectory_cost"),
    headline=Deferred("engine.analyses.lens.report:trajectory_headline"),
    finding=Deferred("engine.analyses.lens.report:trajectory_finding"),
    report=Deferred("engine.analyses.lens.report:trajectory_report"),
    follow_up=True,
)
