"""The examples of one update."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor


@dataclass
class Batch:
    """The incoming examples, called "new", followed by each draw from the memory.

    x, y: inputs and the right outputs, for all parts. parts: the number of rows of each.
    mask: with a head for each task or a growing one, 0 on an example's possible outputs and -inf elsewhere.
    recalled: by replayed part, the logits that `remember` was given for those examples.
    rows: a number for each example, which names it throughout the run. tasks: the one that it is from.
    views, noise: as `Phase` asks. Each view is shaped like x.
    """

    x: Tensor
    y: Tensor
    parts: dict[str, int]
    mask: Tensor | None = None
    recalled: dict[str, Tensor] = field(default_factory=dict)
    remembered: Tensor | None = None
    rows: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.long))
    tasks: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.long))
    views: tuple[Tensor, ...] = ()
    noise: Tensor = field(default_factory=lambda: torch.zeros(0))
    # In a padded batch, which no plug-in gets: factors that make a part's mean that of its real examples.
    _shares: Tensor | None = None

    def split(self, rows: Tensor) -> dict[str, Tensor]:
        """A tensor with one row for each example, by part."""
        return dict(zip(self.parts, rows.split(list(self.parts.values())), strict=True))

    def losses(self, logits: Tensor) -> Tensor:
        """The cross-entropy of each example, on its own head."""
        # Not F.cross_entropy, which vmap carries out in Python, and along many short rows.
        by_class = (logits if self.mask is None else logits + self.mask).T
        own = -by_class.log_softmax(0).gather(0, self.y[None]).squeeze(0)
        return own if self._shares is None else own * self._shares

    def cross_entropy(self, logits: Tensor) -> dict[str, Tensor]:
        """The mean cross-entropy of each part."""
        return {part: losses.mean() for part, losses in self.split(self.losses(logits)).items()}

    def part(self, name: str) -> "Batch":
        whole = replace(self, parts={name: self.parts[name]}, recalled={}, remembered=None)
        return whole._mapped(lambda rows: self.split(rows)[name])

    def narrowed(self, name: str, chosen: Tensor) -> "Batch":
        """The same batch with only the rows `chosen` of one part."""

        def narrow(rows: Tensor) -> Tensor:
            parts = self.split(rows)
            return torch.cat(list((parts | {name: parts[name].index_select(0, chosen)}).values()))

        return replace(self._mapped(narrow), parts=self.parts | {name: len(chosen)})

    def remember(self, logits: Tensor) -> None:
        """Stores the new examples' logits with those of them that enter the memory."""
        self.remembered = logits.detach()

    def _mapped(self, select: Callable[[Tensor], Tensor]) -> "Batch":
        return replace(
            self,
            x=select(self.x),
            y=select(self.y),
            mask=None if self.mask is None else select(self.mask),
            rows=select(self.rows) if len(self.rows) else self.rows,
            tasks=select(self.tasks) if len(self.tasks) else self.tasks,
            views=tuple(map(select, self.views)),
            _shares=None if self._shares is None else select(self._shares),
        )
