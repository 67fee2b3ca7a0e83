"""The pages. Navigation, the sidebar and reports know the analyses from this list alone."""

from dashboard.views.frontier.page import FRONTIER
from dashboard.views.lens.page import LENS
from dashboard.views.probes.page import PROBES
from dashboard.views.transcoder.page import TRANSCODER

PAGES = {page.kind: page for page in (PROBES, LENS, FRONTIER, TRANSCODER)}
