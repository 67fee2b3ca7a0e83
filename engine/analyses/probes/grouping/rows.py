"""Near copies among the rows of a matrix: rows far closer than any two would be by chance."""

from collections.abc import Iterable

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from engine.analyses.probes.fit.columns import CHUNK_ELEMENTS
from engine.analyses.probes.grouping.links import Ids, Links
from engine.analyses.probes.grouping.texts import NEAR_COPIES

SKETCH_WIDTH = 32
TREE_WIDTH = 8  # A k-d tree is fast only in few dimensions.
NEIGHBOURS = 8
NEAR = 0.1  # Of the typical distance between two rows.
ALWAYS_NEAR = 3e-4
CHANCE = 0.001  # That a row has another within the radius, where the columns are few.


def row_links(layers: Iterable[Float[Tensor, "row feature"]], identical: Ids) -> list[Links]:
    """Tiers of links between rows, the closest first. `identical` numbers the distinct rows."""
    from scipy.spatial import KDTree

    rows = np.unique(identical, return_index=True)[1]
    generator = torch.Generator().manual_seed(0)
    sketch = torch.stack([_sketch(layer, generator) for layer in layers]).sum(0).numpy()[rows]
    if len(rows) < 2:
        return []
    variances = np.linalg.eigvalsh(np.cov(sketch.T))
    dimensions = variances.sum() ** 2 / max((variances**2).sum(), 1e-300)
    share = np.clip((CHANCE / len(rows)) ** (1 / max(dimensions, 1)), ALWAYS_NEAR, NEAR)
    radius = share * np.sqrt(2 * variances.sum())
    points = sketch[:, :TREE_WIDTH]
    reach = 1.5 * radius * np.sqrt(TREE_WIDTH / SKETCH_WIDTH)
    _, found = KDTree(points).query(points, NEIGHBOURS, distance_upper_bound=reach)
    first, rank = np.nonzero((found < len(rows)) & (found != np.arange(len(rows))[:, None]))
    second = found[first, rank]
    squares = sum((column[first] - column[second]) ** 2 for column in sketch.T)
    pairs = rows[np.stack([first, second])]
    return [
        Links(NEAR_COPIES, pairs[:, squares <= (radius / 100) ** 2], share=0.5),
        Links(NEAR_COPIES, pairs[:, squares <= radius**2]),
    ]


def _sketch(
    layer: Float[Tensor, "row feature"], generator: torch.Generator
) -> Float[Tensor, "row sketch"]:
    """A random projection that keeps distances, once the largest columns are scaled down."""
    spread = layer.std(0).double()
    # Small columns are not scaled up: in a dead one, jitter is all that there is.
    floor = max(float(spread.median()), 1e-3 * float(spread.max()), 1e-300)
    directions = torch.randn(len(spread), SKETCH_WIDTH, generator=generator, dtype=torch.float64)
    directions /= spread.clamp(min=floor)[:, None]
    chunks = layer.split(max(1, CHUNK_ELEMENTS // len(spread)))
    return torch.cat([(chunk - layer[0]).double() @ directions for chunk in chunks])
