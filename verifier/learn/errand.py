"""Standing still is often safe too. Where the property has no goal, the old runs tell what the job was."""

from dataclasses import dataclass

import torch
from torch import Tensor

_FEWEST_SAFE = 8


@dataclass(frozen=True, eq=False)
class Errand:
    ends: Tensor
    """Where the old safe runs ended. They show a way round."""
    heading: Tensor
    """The mean direction of the old runs, from start to end. It is short if they disagree."""
    progress: Tensor
    """How far the median run got in that direction, had nothing stopped it."""

    @staticmethod
    def of(starts: Tensor, ends: Tensor, safe: Tensor) -> Errand:
        heading = torch.nn.functional.normalize(ends - starts, dim=1).mean(dim=0)
        return Errand(ends[safe] if safe.sum() >= _FEWEST_SAFE else ends, heading, (ends @ heading).median())

    def shortfall(self, ends: Tensor, unit: float) -> Tensor:
        """A loss for (n, states) ends that lie far from the old ones, or short of them. `unit` is a typical step."""
        apart = ((ends[:, None] - self.ends) ** 2).sum(dim=2).amin(dim=1) / (2 * unit) ** 2
        short = ((self.progress - ends @ self.heading).relu() / unit) ** 2
        return (0.3 * torch.log1p(apart) + 0.6 * torch.log1p(short)).mean()
