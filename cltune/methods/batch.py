"""The examples of one update."""

from dataclasses import dataclass, field, replace

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass
class Batch:
    """The incoming examples, called "new", followed by each draw from the memory.

    x, y: inputs and the right outputs, for all parts. parts: the number of rows of each.
    mask: with a head for each task, 0 on an example's own outputs and -inf elsewhere.
    recalled: by replayed part, the logits that `remember` was given for those examples.
    """

    x: Tensor
    y: Tensor
    parts: dict[str, int]
    mask: Tensor | None = None
    recalled: dict[str, Tensor] = field(default_factory=dict)
    remembered: Tensor | None = None

    def split(self, rows: Tensor) -> dict[str, Tensor]:
        """A tensor with one row for each example, by part."""
        return dict(zip(self.parts, rows.split(list(self.parts.values())), strict=True))

    def losses(self, logits: Tensor) -> Tensor:
        """The cross-entropy of each example, on its own head."""
        return F.cross_entropy(logits if self.mask is None else logits + self.mask, self.y, reduction="none")

    def cross_entropy(self, logits: Tensor) -> dict[str, Tensor]:
        """The mean cross-entropy of each part."""
        return {part: losses.mean() for part, losses in self.split(self.losses(logits)).items()}

    def part(self, name: str) -> "Batch":
        mask = None if self.mask is None else self.split(self.mask)[name]
        return Batch(self.split(self.x)[name], self.split(self.y)[name], {name: self.parts[name]}, mask)

    def narrowed(self, name: str, chosen: Tensor) -> "Batch":
        """The same batch with only the rows `chosen` of one part."""

        def narrow(rows: Tensor) -> Tensor:
            parts = self.split(rows)
            return torch.cat(list((parts | {name: parts[name].index_select(0, chosen)}).values()))

        mask = None if self.mask is None else narrow(self.mask)
        return replace(
            self, x=narrow(self.x), y=narrow(self.y), mask=mask, parts=self.parts | {name: len(chosen)}
        )

    def remember(self, logits: Tensor) -> None:
        """Stores the new examples' logits with those of them that enter the memory."""
        self.remembered = logits.detach()
