"""Turns texts into a model's token ids, once, and keeps those on disk."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cltune.data.benchmark import Benchmark
from cltune.data.cache import cached_images, is_cached
from cltune.errors import OptionError
from cltune.models.from_transformers import PADDING
from cltune.models.hub import Checkpoint
from cltune.spec import Component, digest

_AT_ONCE = 1000


class Tokens:
    """Each text's first `width` tokens, and PADDING after a shorter one."""

    def __init__(self, data: Benchmark, checkpoint: Checkpoint) -> None:
        self._data, self._checkpoint, self.width = data, checkpoint, data.tokens
        self.digest = digest([checkpoint.revision, self.width])
        self._sources = [("tokens", data.content, self.digest, split) for split in (0, 1)]

    @property
    def is_stored(self) -> bool:
        return all(map(is_cached, self._sources))

    def encoded(self, device: Any = None) -> tuple[np.ndarray, np.ndarray]:
        train, test = (
            cached_images(source, len(x), len(x), partial(self._rows, x))[0]
            for source, x in zip(self._sources, (self._data.x_train, self._data.x_test), strict=True)
        )
        return train, test

    def check(self) -> None:
        tokenizer, arch = self._checkpoint.load("AutoTokenizer"), self._checkpoint.arch
        if len(tokenizer) <= len(tokenizer.all_special_ids):  # as transformers makes one without its files
            raise OptionError("model.arch", f"{arch} has no tokenizer. Save that beside the weights.")
        positions = getattr(self._checkpoint.load("AutoConfig"), "max_position_embeddings", self.width)
        least, most = tokenizer.num_special_tokens_to_add() + 1, min(tokenizer.model_max_length, positions)
        if not least <= self.width <= most:
            raise OptionError("data.tokens", f"{arch} takes from {least} to {most}, not {self.width}.")

    def _rows(self, x: np.ndarray) -> Iterator[np.ndarray]:
        tokenizer = self._checkpoint.load("AutoTokenizer", truncation_side="right")
        for start in range(0, len(x), _AT_ONCE):
            texts = [self._data.texts[int(at)] for at in x[start : start + _AT_ONCE, 0]]
            for ids in tokenizer(texts, truncation=True, max_length=self.width)["input_ids"]:
                yield np.array(ids + [PADDING] * (self.width - len(ids)), np.float32)


def text_encoder(model: Component, data: Benchmark) -> Checkpoint | None:
    """The model's checkpoint if the data is text. Refuses text for any other model, and the reverse."""
    options = dict(model.options)
    checkpoint = Checkpoint(options["arch"], options["revision"]) if model.name == "transformers" else None
    if checkpoint and checkpoint.reads_text():
        if not data.texts or data.frozen:
            raise OptionError("model.arch", f"{checkpoint.arch} reads text, and these inputs are none.")
        return checkpoint
    if data.texts and not data.frozen:
        raise OptionError("model.name", 'the data is text, which needs a text encoder of "transformers".')
    return None


def with_tokens(data: Benchmark, checkpoint: Checkpoint) -> Benchmark:
    (tokens := Tokens(data, checkpoint)).check()
    return replace(data, frozen=tokens)
