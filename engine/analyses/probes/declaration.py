"""Probe runs and neuron views, as the rest of Layerscope knows them."""

from engine.analyses.probes.config import NeuronsConfig, ProbeConfig
from engine.analyses.probes.tables import NEURON_TABLES, PROBE_TABLES
from engine.core.analysis import Analysis, Deferred

PROBE = Analysis(
    config=ProbeConfig,
    tables=PROBE_TABLES,
    run=Deferred("engine.analyses.probes.run:run_probe"),
    cost=Deferred("engine.analyses.probes.costs:probe_cost"),
    headline=Deferred("engine.analyses.probes.report:probe_headline"),
    finding=Deferred("engine.analyses.probes.report:probe_finding"),
    report=Deferred("engine.analyses.probes.report:probe_report"),
    fitted=Deferred("engine.analyses.probes.stored:StoredProbes"),
    next_step="Inspect and ablate with: layerscope neurons --probe {} --label CLASS",
)
NEURONS = Analysis(
    config=NeuronsConfig,
    tables=NEURON_TABLES,
    run=Deferred("engine.analyses.probes.neurons:run_neurons"),
    cost=Deferred("engine.analyses.probes.costs:neurons_cost"),
    headline=Deferred("engine.analyses.probes.report:neurons_headline"),
    finding=Deferred("engine.analyses.probes.report:neurons_finding"),
    report=Deferred("engine.analyses.probes.report:neurons_report"),
    follow_up=True,
)
