"""The choices on a page that select each of its run's follow-ups."""

from typing import Any

import pandas as pd

from dashboard.views import PAGES
from engine.store import queries

Selection = dict[str, Any]
PARENT_KINDS = {kind: page.kind for page in PAGES.values() for kind in page.follow_ups}


def stored_selections(kind: str, parent_id: str) -> dict[str, Selection]:
    """A run's follow-ups of one kind, by id and newest first. Unused choices are left out."""
    sql = f"""
        SELECT chosen.* FROM ({PAGES[PARENT_KINDS[kind]].follow_ups[kind].selections}) AS chosen
        JOIN runs USING (run_id) WHERE kind = ? AND parent_id = ? ORDER BY created DESC
    """
    rows = queries.query(sql, [kind, parent_id]).set_index("run_id").to_dict("index")
    return {
        run_id: {name: value for name, value in row.items() if pd.notna(value)}
        for run_id, row in rows.items()
    }
