"""Replaces each example with what a frozen backbone makes of it, computed once and kept on disk."""

import hashlib
import random
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from cltune.data.benchmark import Benchmark
from cltune.data.cache import cached_images, is_cached
from cltune.data.spill import collect
from cltune.data.text import text_encoder, with_tokens
from cltune.errors import OptionError
from cltune.models.network import Network
from cltune.models.resizing import Resize
from cltune.spec import Features, digest
from cltune.support.notices import notice

# Each piece is stored by itself, so an interrupted pass goes on, and several workers share one pass.
_PIECE = 1000
_VALUES_AT_ONCE = {"cpu": 2**19, "cuda": 2**24}
_RESIZING = ("timm", "transformers")


class FrozenBackbone:
    """A backbone that is never trained. Its digest covers the architecture, weights and preprocessing."""

    def __init__(self, features: Features, data: Benchmark) -> None:
        self._features, self._data = features, data
        checkpoint = text_encoder(features.model, data)
        self._tokens = with_tokens(data, checkpoint).frozen if checkpoint else None
        self._shape = (self._tokens.width,) if self._tokens else data.input_shape
        if features.size:
            if len(self._shape) != 3:
                raise OptionError("data.features", f"needs images, not examples of shape {self._shape}.")
            self._shape = (self._shape[0], features.size, features.size)
        model = features.model
        if model.name in _RESIZING:  # told the size, it does not resize a second time
            model = replace(model, options=tuple((dict(model.options) | {"size": features.size}).items()))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # for a backbone that has untrained layers
            network = Network(model.build(self._shape), self._shape, 1)
        self._network, self.width = network.eval(), network.head.in_features
        weights = hashlib.sha256()
        for value in (*network.backbone.parameters(), *network.backbone.buffers()):
            weights.update(value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        self.digest = digest(
            [features.model.identity(), weights.hexdigest(), self._shape, features.precision, *self._crops()]
        )

    def _crops(self) -> Iterator[str]:
        """Whatever the preprocessing does beyond bringing a square image to the shape."""
        shape = self._data.input_shape
        if self._features.size and shape[1] != shape[2]:
            yield "central square"
        if self._features.model.name in _RESIZING and not (self._features.size or self._tokens):
            yield repr(self._network.backbone.resize)

    @property
    def is_stored(self) -> bool:
        """Whether the pass has been made."""
        sizes = enumerate((len(self._data.x_train), len(self._data.x_test)))
        return all(is_cached(self._source(split, at)) for split, n in sizes for at in range(0, n, _PIECE))

    def _source(self, split: int, start: int) -> object:
        return "features", self._data.fingerprint, self.digest, split, start

    def encoded(self, device: torch.device) -> tuple[np.ndarray, np.ndarray]:
        """The features of the training and of the test examples."""
        splits = self._tokens.encoded(device) if self._tokens else (self._data.x_train, self._data.x_test)
        starts = [range(0, len(x), _PIECE) for x in splits]
        pieces = [(split, start) for split in (0, 1) for start in starts[split]]
        random.Random().shuffle(pieces)  # so that two workers seldom wait for each other
        found = {}
        for split, start in pieces:
            x = splits[split][start : start + _PIECE]
            source = self._source(split, start)
            found[split, start] = cached_images(source, len(x), len(x), partial(self._rows, x, device))[0]
        train, test = (collect(found[split, start] for start in starts[split]) for split in (0, 1))
        return train, test

    @torch.no_grad()
    def _rows(self, x: np.ndarray, device: torch.device) -> Iterator[np.ndarray]:
        notice(f"Passing the data through {self._features.name}. This happens once, and can take long.")
        dtype = torch.bfloat16 if self._features.precision == "bf16" else torch.float32
        network = deepcopy(self._network).to(device)
        size = max(1, _VALUES_AT_ONCE[device.type] // int(np.prod(self._shape)))
        size = min(size, network.rows_at_once(device))
        for start in range(0, len(x), size):
            inputs = self._prepared(torch.tensor(x[start : start + size], device=device))
            with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
                found = network.features(inputs).float()
            if not found.isfinite().all():
                raise OptionError("data.features", "the backbone gives features that are not finite.")
            yield from found.cpu().numpy()

    def _prepared(self, x: Tensor) -> Tensor:
        x = x / 255 if x.dtype == torch.uint8 else x
        x = Resize(self._shape[1:])(x) if self._features.size else x
        is_image = self._features.size or not (self._features.model.plugin or self._tokens)
        return x.contiguous(memory_format=torch.channels_last) if is_image else x


def with_features(data: Benchmark, features: Features) -> Benchmark:
    """The data behind a frozen backbone. Nothing is computed yet, so a study is planned without the pass."""
    try:
        return replace(data, frozen=FrozenBackbone(features, data))
    except OptionError as error:  # the backbone's own keys are not the user's here
        raise OptionError(error.key if error.key == "data.tokens" else "data.features", error.cause) from None
