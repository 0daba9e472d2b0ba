"""Training rows that came as a tensor and stay on the card, since a copy home outlasts a search."""

from dataclasses import dataclass

import numpy as np
import torch

from nearkin.gpu.card import Card, download
from nearkin.gpu.chunk import bytes_per_row
from nearkin.gpu.index import sample_of
from nearkin.gpu.measure import Gauge, measure
from nearkin.search.copies import has_masses_of_copies

_SAMPLE = 256


def _unit_rows(card: Card, rows: torch.Tensor) -> torch.Tensor:
    """float32 rows over their distances from the origin, which neither overflow nor vanish."""
    count, width = rows.shape
    zeros = card.empty(torch.int64, count).zero_()
    gauge = Gauge(rows, card.empty(torch.float64, 1, width).zero_(), zeros)
    keys = measure(card, gauge, zeros, torch.arange(count, device=card.device), in_order=True)
    lengths = np.sqrt(download(keys))  # PyTorch does not promise a correctly rounded root
    return rows.double().div_(card.upload(np.where(lengths > 0, lengths, 1))[:, None])


@dataclass(frozen=True)
class Resident:
    card: Card
    rows: torch.Tensor
    """A copy of its own, with finite values."""
    metric: str
    points: torch.Tensor
    """The rows as that metric sees them."""
    extremes: np.ndarray
    """The least and the greatest value: of each column, if the rows are float64."""

    @classmethod
    def of(cls, tensor: torch.Tensor, metric: str) -> "Resident | None":
        """None if the rows need work that is done on the host, or there is no room."""
        card, cosine = Card.current(), metric == "cosine"
        dtype = torch.float64 if tensor.dtype == torch.float64 else torch.float32
        if not (
            (tensor.device, tensor.layout, tensor.ndim) == (card.device, torch.strided, 2)
            and tensor.dtype in (torch.float64, torch.float32, torch.float16, torch.bfloat16)
            and tensor.numel()
            and (metric == "euclidean" or (cosine and dtype == torch.float32))
        ):
            return None
        count, width = tensor.shape
        if count * (width * (dtype.itemsize + 8 * cosine) + bytes_per_row(width)) > card.room:
            return None
        with card.turn():
            given = tensor.detach()
            ends = given.aminmax(dim=0) if dtype == torch.float64 else given.aminmax()
            extremes = download(torch.stack(ends).to(dtype).view(2, -1))
            sample = download(given[:: max(1, count // _SAMPLE)].to(dtype).contiguous())
            copied = has_masses_of_copies(sample, np.arange(len(sample)))
            if copied or not np.isfinite(extremes).all():
                return None
            # Queued last, this runs while the host works on the labels.
            rows = card.empty(dtype, count, width).copy_(given)
            return cls(card, rows, metric, _unit_rows(card, rows) if cosine else rows, extremes)

    def take(self, rows: np.ndarray) -> np.ndarray:
        with self.card.turn():
            return sample_of(self.card, self.rows, rows)

    def on_host(self) -> np.ndarray:
        with self.card.turn():
            return download(self.rows)
