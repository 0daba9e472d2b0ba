"""The metrics by name, and how their keys become distances."""

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from nearkin.search.norms import Chebyshev, Euclidean, Hamming, Manhattan, Minkowski, Norm

TOLERANCE = 1e-12
"""Two values are tied when they differ by at most this share of the larger."""

NAMES = ("euclidean", "cosine", "correlation", "manhattan", "chebyshev", "minkowski", "hamming")
SPELLINGS = {name: name for name in NAMES} | {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "p": "minkowski",
}
_MINKOWSKI_CASES = {1.0: "manhattan", 2.0: "euclidean", math.inf: "chebyshev"}
_NORMS = {
    "manhattan": Manhattan,
    "chebyshev": Chebyshev,
    "hamming": Hamming,
    "minkowski": Minkowski,
}

BLANK_KEY = 2.0
"""Under an angular metric a zero row is at distance 1 from everything."""


@dataclass(frozen=True)
class Metric:
    """A metric on rows of `width` columns. Angular ones expect rows of unit length, or zero."""

    name: str
    width: int
    p: float = 2.0

    @classmethod
    def named(cls, name: object, p: object, width: int) -> "Metric":
        if not isinstance(name, str) or name not in SPELLINGS:
            raise ValueError(f"metric must be one of {', '.join(NAMES)}; got {name!r}")
        if SPELLINGS[name] != "minkowski":
            return cls(SPELLINGS[name], width)
        if not isinstance(p, Real) or not float(p) > 0:
            raise ValueError(f"p must be a number above 0; got {p!r}")
        return cls(_MINKOWSKI_CASES.get(float(p), "minkowski"), width, float(p))

    @property
    def angular(self) -> bool:
        return self.name in ("cosine", "correlation")

    @property
    def has_triangles(self) -> bool:
        """Whether a mean of offsets is no longer than the mean of their lengths."""
        return self.name != "hamming" and self.p >= 1

    @property
    def for_means(self) -> "Metric":
        """The metric in which a mean of rows is measured."""
        return Metric("euclidean", self.width) if self.angular else self

    @cached_property
    def norm(self) -> Norm:
        kind = _NORMS.get(self.name, Euclidean)
        return kind(self.p if kind is Minkowski else 2.0 if kind is Euclidean else 1.0)

    @cached_property
    def filter(self) -> tuple[Norm, float]:
        """A norm that the filters know, and a factor that keeps it below this metric's length."""
        if self.name != "minkowski":
            return self.norm, 1.0
        near = Manhattan() if self.p < 1.5 else Euclidean(2.0)
        return near, min(1.0, self.width ** min(0.0, 1 / self.p - 1 / near.p)) * (1 - 1e-9)

    @property
    def zero_key(self) -> float:
        """Keys below this count as 0."""
        return 2e-24 if self.angular else 0.0

    @property
    def key_margin(self) -> float:
        """A key beyond this multiple of another cannot tie with it."""
        return 1 + 2 * TOLERANCE * max(self.norm.p, 1)

    @property
    def length_margin(self) -> float:
        """The same for lengths, with room for sums in another order and for their roots."""
        return 1 + 4 * TOLERANCE + (self.width + 8) * 2.0**-51 / min(self.norm.p, 1)

    @property
    def underflow(self) -> float:
        """More than a length can lose when its terms are too small for float64."""
        return float(2 * (self.width * 5e-324) ** (1 / max(self.norm.p, 1)))

    def lengths(self, keys: np.ndarray) -> np.ndarray:
        power = self.norm.p
        return keys if power == 1 else np.sqrt(keys) if power == 2 else keys ** (1 / power)

    def distances(self, keys: np.ndarray) -> np.ndarray:
        if self.angular:
            return keys / 2
        return keys / self.width if self.name == "hamming" else self.lengths(keys)

    def mean_distances(self, keys: np.ndarray, counts: np.ndarray | int) -> np.ndarray:
        """Distances to means, from the keys of the sums of `counts` offsets."""
        return self.distances(keys) / (1 if self.name == "hamming" else counts)

    def sum_lengths(self, mean_distances: Any, counts: int) -> Any:
        """The lengths of the sums of `counts` offsets whose means lie at these distances."""
        return mean_distances * (self.width if self.name == "hamming" else counts)
