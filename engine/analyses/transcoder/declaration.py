"""Transcoder runs and attribution graphs, as the rest of Layerscope knows them."""

from engine.analyses.transcoder.config import CltConfig, GraphConfig
from engine.analyses.transcoder.tables import CLT_TABLES, GRAPH_TABLES
from engine.core.analysis import Analysis, Deferred

CLT = Analysis(
    config=CltConfig,
    tables=CLT_TABLES,
    run=Deferred("engine.analyses.transcoder.run:run_clt"),
    cost=Deferred("engine.analyses.transcoder.costs:clt_cost"),
    headline=Deferred("engine.analyses.transcoder.report:clt_headline"),
    finding=Deferred("engine.analyses.transcoder.report:clt_finding"),
    report=Deferred("engine.analyses.transcoder.report:clt_report"),
    fitted=Deferred("engine.analyses.transcoder.clt:stored_transcoder"),
    next_step="Trace a prompt with: layerscope graph --clt {} --prompt TEXT",
)
GRAPH = Analysis(
    config=GraphConfig,
    tables=GRAPH_TABLES,
    run=Deferred("engine.analyses.transcoder.graph:run_graph"),
    cost=Deferred("engine.analyses.transcoder.costs:graph_cost"),
    headline=Deferred("engine.analyses.transcoder.report:graph_headline"),
    finding=Deferred("engine.analyses.transcoder.report:graph_finding"),
    report=Deferred("engine.analyses.transcoder.report:graph_report"),
    follow_up=True,
)
