"""Searches for a few columns that explain a label together, on their correlations alone.

With R the columns' correlations and r their correlations with the label, a subset S explains

    r_S . R_SS^-1 r_S

of the label's variance by least squares. For two classes that is Fisher's discriminant criterion.
It costs nothing per row, so every shuffled control can afford the same search.
"""

from functools import cache
from itertools import combinations

import numpy as np
from jaxtyping import Float

RIDGE = 1e-6  # On R's diagonal, so that copies of a column can be in one subset.
LEAST_GAIN = 1e-10
Gram = Float[np.ndarray, "column column"]
Pull = Float[np.ndarray, " column"]


def exact_subset(gram: Gram, pull: Pull, k: int) -> list[int]:
    """The best of all subsets of k columns, by elimination on all of them at once."""
    members = _subsets(len(pull), k)
    matrix, vector = gram[members[:, None], members], pull[members]
    explained = np.zeros(members.shape[1])
    while len(vector):
        explained += vector[0] ** 2 / matrix[0, 0]
        factors = matrix[1:, 0] / matrix[0, 0]
        matrix = matrix[1:, 1:] - factors[:, None] * matrix[0, 1:]
        vector = vector[1:] - factors * vector[0]
    return members[:, explained.argmax()].tolist()


@cache
def _subsets(size: int, k: int) -> np.ndarray:
    return np.array(list(combinations(range(size), k))).T.copy()


def swap_subset(gram: Gram, pull: Pull, k: int, start: list[int]) -> list[int]:
    """Add the best column until there are k; then make the best swap until none gains."""
    subset = list(start)
    while True:
        inverse = np.linalg.inv(gram[np.ix_(subset, subset)])
        weights, loadings = inverse @ pull[subset], inverse @ gram[subset]
        left = pull - weights @ gram[subset]  # Each column's pull and variance, less the subset's.
        spare = np.maximum(gram.diagonal() - (loadings * gram[subset]).sum(0), RIDGE / 2)
        if len(subset) < k:
            gains = left**2 / spare
            gains[subset] = -np.inf
            subset.append(int(gains.argmax()))
            continue
        pivots, own = inverse.diagonal()[:, None], weights[:, None]
        gains = (left + loadings * own / pivots) ** 2 / (spare + loadings**2 / pivots)
        gains -= own**2 / pivots
        gains[:, subset] = -np.inf
        leaving, entering = divmod(int(gains.argmax()), len(pull))
        swapped = [*subset[:leaving], entering, *subset[leaving + 1 :]]
        gain = gains[leaving, entering]
        if not gain > LEAST_GAIN or _explained(gram, pull, swapped) <= _explained(
            gram, pull, subset
        ):
            return sorted(subset)
        subset = swapped


def _explained(gram: Gram, pull: Pull, subset: list[int]) -> float:
    subset = sorted(subset)
    return float(pull[subset] @ np.linalg.solve(gram[np.ix_(subset, subset)], pull[subset]))
