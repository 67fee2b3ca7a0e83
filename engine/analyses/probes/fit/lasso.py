"""The supports along many lasso paths at once, by least angle regression (Efron et al. 2004).

With R the columns' correlations and r their correlations with a label, the lasso minimises

    w . R w / 2 - r . w + level |w|_1

As the level falls, w moves in straight lines. Each ends where a column joins or leaves.
"""

import numpy as np
from jaxtyping import Bool, Float, Int

from engine.analyses.probes.fit.subsets import LEAST_GAIN

MOST_STEPS_PER_COLUMN = 20


def lasso_supports(
    gram: Float[np.ndarray, "path column column"],
    pull: Float[np.ndarray, "path column"],
    ks: tuple[int, ...],
) -> list[Int[np.ndarray, "path k"]]:
    """Each path's first support of each size, in the order in which its columns joined.

    Where a path ends early, because the rest of the columns add nothing, they fill up in order.
    """
    paths = _Paths(gram, pull)
    supports = [np.full((len(pull), k), -1) for k in ks]
    for _ in range(MOST_STEPS_PER_COLUMN * ks[-1]):
        sizes = paths.active.sum(1)
        for k, support in zip(ks, supports, strict=True):
            if (reached := (sizes == k) & (support[:, 0] < 0)).any():
                support[reached] = paths.order[reached, :k]
        going = np.flatnonzero((sizes < ks[-1]) & (paths.level > LEAST_GAIN))
        if not len(going):
            break
        paths.advance(going, sizes[going])
    pairs = zip(ks, supports, strict=True)
    return [np.where(support < 0, paths.order[:, :k], support) for k, support in pairs]


class _Paths:
    """The state of each path. `order` has its active columns first, as they joined."""

    def __init__(self, gram: np.ndarray, pull: np.ndarray) -> None:
        self._gram = gram
        self._left = pull.copy()  # Each column's correlation with the residual.
        self._weights = np.zeros_like(pull)
        self._just_left = np.zeros(pull.shape, bool)
        self._joined_at = np.full(pull.shape, np.inf)
        self._joined_at[np.arange(len(pull)), np.abs(pull).argmax(1)] = 0
        self._steps = 0
        self.level = np.abs(pull).max(1)
        self.order = self._joined_at.argsort(axis=1, kind="stable")

    @property
    def active(self) -> Bool[np.ndarray, "path column"]:
        return np.isfinite(self._joined_at)

    def advance(self, paths: Int[np.ndarray, " path"], sizes: Int[np.ndarray, " path"]) -> None:
        """Move some paths, with this many active columns, to the ends of their lines."""
        own, slots = paths[:, None], self.order[paths, : sizes.max()]
        used = np.arange(slots.shape[1]) < sizes[:, None]
        rows = self._gram[own, slots]
        square = np.take_along_axis(rows, slots[:, None], axis=2)
        square = np.where(used[:, None] & used[..., None], square, np.eye(slots.shape[1]))
        signs = np.where(used, np.sign(self._left[own, slots]), 0)
        direction = np.linalg.solve(square, signs[..., None])[..., 0]
        slopes = (direction[:, None] @ rows)[:, 0]

        level, left = self.level[own], self._left[paths]
        with np.errstate(divide="ignore", invalid="ignore"):
            ways = np.stack([(level - left) / (1 - slopes), (level + left) / (1 + slopes)])
            zeros = -self._weights[own, slots] / direction
        # A column that has just left is at the level now, and must not come straight back.
        least = np.where(self._just_left[paths], LEAST_GAIN, -LEAST_GAIN)
        joins = np.where((ways > least) & ~self.active[paths], ways, np.inf).min(0)
        leaves = np.where(used & (zeros > 0), zeros, np.inf)
        step = np.minimum(np.minimum(joins.min(1), leaves.min(1)), level[:, 0])

        self._weights[own, slots] += step[:, None] * direction
        self._left[paths] -= step[:, None] * slopes
        self.level[paths] -= step
        self._steps += 1
        leaving = step == leaves.min(1)
        joining = ~leaving & (step == joins.min(1))
        gone = (paths[leaving], slots[leaving, leaves[leaving].argmin(1)])
        self._just_left[paths] = False
        self._just_left[gone] = True
        self._weights[gone] = 0
        self._joined_at[gone] = np.inf
        self._joined_at[paths[joining], joins[joining].argmin(1)] = self._steps
        self.order = self._joined_at.argsort(axis=1, kind="stable")
