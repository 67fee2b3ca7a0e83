"""Columns whose values mark twins, such as the city of a true and a false statement.

Twins are built to differ in their label. Two rows with one value of such a column therefore agree
in label less often than any two rows do. With a topic or a source they agree as often, or more.
"""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from engine.analyses.probes.grouping.links import Ids, Links, equal_pairs
from engine.analyses.probes.grouping.texts import MOST_TWINS

MOST_AGREEMENT = 0.9  # Of that by chance. Balanced sets of up to ten rows are below this.
LEAST_STANDARD_ERRORS = 2.5
PAIR_NAME = re.compile(r"(?<![a-z])(pair|twin)s?[\W_]*(id|no|number|index)?$", re.IGNORECASE)


def column_links(columns: Mapping[str, list[str]], classes: Ids) -> list[Links]:
    """A tier of links for each column that marks twins, the clearest first."""
    chance = _pairs_within(np.bincount(classes)) / _pairs_within(np.array([len(classes)]))
    found = []
    for name, cells in columns.items():
        rows = pd.DataFrame({"value": cells, "class": classes}).query("value != ''")
        sizes = rows["value"].value_counts().to_numpy()
        n_pairs = _pairs_within(sizes)
        if not n_pairs or np.median(sizes) > MOST_TWINS:
            continue
        agreement = _pairs_within(rows.value_counts().to_numpy()) / n_pairs
        error = np.sqrt(chance * (1 - chance) / n_pairs)
        contrasts = agreement <= min(
            MOST_AGREEMENT * chance, chance - LEAST_STANDARD_ERRORS * error
        )
        if contrasts or PAIR_NAME.search(name):
            links = Links(f"twins by the column {name!r}", equal_pairs(cells), most=4 * MOST_TWINS)
            found.append((agreement, links))
    return [links for _, links in sorted(found, key=lambda item: item[0])]


def _pairs_within(sizes: np.ndarray) -> float:
    return float((sizes * (sizes - 1) / 2).sum())
