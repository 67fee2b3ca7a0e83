"""The list of analyses. The command line, the jobs and the store work from this alone."""

from engine.analyses.lens.declaration import LENS, TRAJECTORY
from engine.analyses.privacy.declaration import FRONTIER, INVERSION
from engine.analyses.probes.declaration import NEURONS, PROBE
from engine.analyses.transcoder.declaration import CLT, GRAPH

ANALYSES = {
    analysis.config.kind: analysis
    for analysis in (PROBE, NEURONS, LENS, TRAJECTORY, FRONTIER, INVERSION, CLT, GRAPH)
}
