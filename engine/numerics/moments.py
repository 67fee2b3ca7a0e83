"""Means and covariances of streamed rows, and what follows from them: whitening and ridge.

    ridge weight = cross^T (covariance + penalty I)^-1

Each batch is centred on its own mean and then merged (Chan, Golub and LeVeque 1979), so that a
large mean does not use up float32's precision. Decompositions are in float64, on the CPU.
"""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from engine.numerics.kernels import linear

Rows = Float[Tensor, "row width"]
Vector = Float[Tensor, " width"]
Matrix = Float[Tensor, "width width"]


class Moments:
    """Running moments of some rows and, if every batch has them, of their targets.

    Sums are kept in the rows' own dtype and on their device.
    """

    def __init__(self) -> None:
        self.count = 0
        # Each takes its size from the first batch.
        self.mean, self.target_mean, self._squares, self._products = torch.zeros(4)

    @staticmethod
    def of(rows: Rows, targets: Rows | None = None) -> "Moments":
        moments = Moments()
        moments.add(rows, targets)
        return moments

    def add(self, rows: Rows, targets: Rows | None = None) -> None:
        share = len(rows) / (self.count + len(rows))
        mean = rows.mean(0)
        columns, shift = (rows - mean).T, mean - self.mean
        pull = self.count * share * shift  # What the gap between the two means adds to the sums.
        self._squares = linear(columns, columns).addr_(pull, shift).add_(self._squares)
        self.mean = self.mean + share * shift
        if targets is not None:
            target_shift = targets.mean(0) - self.target_mean
            products = linear(columns, targets.T).addr_(pull, target_shift)
            self._products = products.add_(self._products)
            self.target_mean = self.target_mean + share * target_shift
        self.count += len(rows)

    @property
    def covariance(self) -> Matrix:
        return self._squares.cpu().double() / self.count

    @property
    def cross(self) -> Float[Tensor, "width target"]:
        """The covariance of the rows with their targets."""
        return self._products.cpu().double() / self.count

    def ridge(self, penalty: float) -> Float[Tensor, "target width"]:
        """The weight for which target - target_mean is nearest to weight @ (row - mean)."""
        solved = torch.linalg.solve(_plus_diagonal(self.covariance, penalty), self.cross)
        return solved.T.to(self.mean).contiguous()


@dataclass(frozen=True)
class Spectrum:
    """A covariance's variances, smallest first, and their directions as columns."""

    values: Vector
    vectors: Matrix

    @staticmethod
    def of(covariance: Matrix) -> "Spectrum":
        values, vectors = torch.linalg.eigh(covariance.cpu().double())
        return Spectrum(values.clamp(min=0), vectors)

    def largest(self, k: int) -> Float[Tensor, "width k"]:
        """The k directions of most variance, in that order."""
        return self.vectors.flip(1)[:, :k]

    def gains(self, floor: float) -> Vector:
        """What whitens each direction. Those with less variance than `floor` stay small."""
        return (self.values + floor).rsqrt()

    def whitening(self, floor: float) -> Matrix:
        """The weight that takes centred rows to coordinates of about unit variance."""
        return (self.vectors * self.gains(floor)).T

    def power(self, exponent: float, floor: float) -> Matrix:
        """A power of the covariance, with no variance below `floor`."""
        return (self.vectors * self.values.clamp(min=floor) ** exponent) @ self.vectors.T


def damping_of(matrix: Matrix, share: float) -> float:
    """A share of the median eigenvalue. The mean would not do: a few huge ones rule it."""
    values = torch.linalg.eigvalsh(matrix.cpu().double()).clamp(min=0)
    return max(share * float(values.median()), 1e-6 * float(values.max()), 1e-20)


def damped_inverse(matrix: Matrix, share: float) -> Matrix:
    """(M + d I)^-1 in float64, with d the `damping_of` M."""
    return torch.linalg.inv(_plus_diagonal(matrix.cpu().double(), damping_of(matrix, share)))


def _plus_diagonal(matrix: Matrix, amount: float) -> Matrix:
    return matrix + amount * torch.eye(len(matrix), dtype=matrix.dtype)
