"""Keeps a data set on the device, and turns rows of it into network input."""

import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod

import numpy as np
import torch
from torch import Tensor

from cltune.data.benchmark import Benchmark
from cltune.data.factory import as_benchmark
from cltune.data.features import with_features
from cltune.data.tasks import Examples, TaskSequence
from cltune.data.text import with_tokens
from cltune.models.hub import Checkpoint
from cltune.spec import Component, Normalize

_STATISTICS_EXAMPLES = 2000
RESIDENT_SHARE = 0.25  # of a GPU's free memory


@lru_cache(maxsize=4)
def load_benchmark(source: Component) -> Benchmark:
    data = as_benchmark(source.build(), source.input_options) if source.plugin else source.build()
    if source.tokenizer:
        return with_tokens(data, Checkpoint(*source.tokenizer))
    return with_features(data, source.features) if source.features else data


@lru_cache(maxsize=4)
def resident_inputs(benchmark: Benchmark, device: torch.device) -> tuple[Tensor, Tensor]:
    """The training and test inputs: on the GPU if they fit well, or else where they are, even on disk."""
    arrays = benchmark.frozen.encoded(device) if benchmark.frozen else (benchmark.x_train, benchmark.x_test)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        train, test = (torch.from_numpy(np.asarray(x)) for x in arrays)
    if (
        device.type == "cuda"
        and train.nbytes + test.nbytes < RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]
    ):
        return train.to(device), test.to(device)
    return train, test


class ResidentTasks:
    """One task sequence on one device."""

    def __init__(self, sequence: TaskSequence, device: torch.device, dtype: torch.dtype) -> None:
        self.sequence, self.device, self.dtype = sequence, device, dtype
        self.values = prod(sequence.benchmark.input_shape)
        self._train, self._test = resident_inputs(sequence.benchmark, device)
        self.permutations = None if sequence.permutations is None else self.upload(sequence.permutations)
        self.statistics = self._statistics(sequence.split.normalize)
        masks = torch.full((len(sequence.heads), sequence.outputs), -torch.inf, dtype=dtype)
        for task, (start, stop) in enumerate(sequence.heads):
            masks[task, start:stop] = 0
        self._masks = masks.to(device)

    @property
    def rows_at_once(self) -> int:
        """Enough examples to hide the cost of a call; on a CPU, few enough to stay in its cache."""
        return max(8, (2**18 if self.device.type == "cpu" else 2**23) // self.values)

    def upload(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def inputs(self, examples: Examples, rows: np.ndarray) -> Tensor:
        """(len(rows), *input_shape), as the network gets them."""
        index, task = examples.index[rows][None], examples.task[rows][None]
        return Inputs([self], test=examples is self.sequence.test).gathered(index, task)[0]

    def masks(self, tasks: Tensor, trained: slice, own_head: bool) -> Tensor | None:
        """(*tasks.shape, outputs): 0 on the example's own head, or else on `trained`, and -inf elsewhere."""
        if own_head:
            return self._masks[tasks]
        if trained.stop is None:
            return None
        masks = torch.zeros(*tasks.shape, self.sequence.outputs, dtype=self.dtype, device=self.device)
        masks[..., trained.stop :] = -torch.inf
        return masks

    def scaled(self, index: np.ndarray, test: bool = False) -> Tensor:
        """The benchmark's examples at these places, as floats."""
        pixels = self._test if test else self._train
        x = pixels.index_select(0, torch.from_numpy(index).to(pixels.device))
        x = x.to(self.device).to(self.dtype)
        return x.div_(255) if pixels.dtype == torch.uint8 else x

    def _statistics(self, normalize: Normalize) -> tuple[Tensor, Tensor] | None:
        if isinstance(normalize, bool):
            return self._first_task_statistics() if normalize else None
        given = torch.tensor(normalize, dtype=self.dtype, device=self.device)
        mean, deviation = given.view(2, -1, *[1] * (len(self.sequence.benchmark.input_shape) - 1))
        return mean, deviation

    def _first_task_statistics(self) -> tuple[Tensor, Tensor]:
        """Each channel's mean and deviation. A continual learner has only the first task to fix them by."""
        rows = self.sequence.train.rows(0, 0)
        rows = rows[:: -(-len(rows) // _STATISTICS_EXAMPLES)]
        shape = self.sequence.benchmark.input_shape
        kept = (shape[0], *[1] * (len(shape) - 1))
        mean, square = torch.zeros(2, *kept, dtype=torch.float64, device=self.device)
        count = len(rows) * self.values // shape[0]
        for part in np.array_split(rows, -(-len(rows) // self.rows_at_once)):
            x = self.scaled(self.sequence.train.index[part]).double()
            mean += x.sum_to_size(kept) / count
            square += (x * x).sum_to_size(kept) / count
        variance = square - mean * mean
        deviation = torch.where(variance > 1e-12 * square, variance.sqrt(), 1.0)
        return mean.to(self.dtype), deviation.to(self.dtype)


class Inputs:
    """Gathers network input for several orders of one benchmark at once."""

    def __init__(self, orders: Sequence[ResidentTasks], test: bool = False) -> None:
        self._first, self._test = orders[0], test
        statistics = zip(*(own.statistics for own in orders if own.statistics), strict=True)
        self._statistics = [torch.stack(each)[:, None] for each in statistics]
        self._permutations = [own.permutations for own in orders if own.permutations is not None]

    def gathered(
        self, index: np.ndarray, task: np.ndarray, augment: Callable[[Tensor], Tensor] | None = None
    ) -> Tensor:
        """Scaled, augmented, normalised and permuted, in that order. index, task: (..., orders, examples)."""
        x = self._first.scaled(index.ravel(), self._test)
        x = (augment(x) if augment else x).unflatten(0, index.shape)
        if self._statistics:
            x = x.sub_(self._statistics[0]).div_(self._statistics[1])
        if self._permutations:
            tasks = self._first.upload(task).unbind(-2)
            places = torch.stack([own[at] for own, at in zip(self._permutations, tasks, strict=True)], -3)
            x = x.flatten(index.ndim).gather(-1, places).view(x.shape)
        return x


resident_tasks = lru_cache(maxsize=16)(ResidentTasks)
