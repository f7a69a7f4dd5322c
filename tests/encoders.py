"""Tiny encoders with random weights, saved as the hub has them, and a table of texts for them."""

import csv
import random
import tempfile
from functools import cache
from pathlib import Path

import torch
from building import ON_A_TRANSFORMER, ON_LORA

WORDS = [f"{first}{second}" for first in "abcdef" for second in "xyz"]
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}


@cache
def _scratch():
    return tempfile.TemporaryDirectory()


def filled(model, seed=0):
    """With weights that no version of the library chooses."""
    generator = torch.Generator().manual_seed(seed)
    for value in sorted(model.parameters(), key=lambda value: value.shape):
        if value.ndim > 1:
            value.data = 0.3 * torch.randn(value.shape, generator=generator)
    return model


def save_vit(folder, seed=0):
    from transformers import ViTConfig, ViTImageProcessor, ViTModel

    filled(ViTModel(ViTConfig(image_size=8, patch_size=4, **SIZES), False), seed).save_pretrained(folder)
    ViTImageProcessor(size={"height": 8, "width": 8}).save_pretrained(folder)
    return str(folder)


@cache
def vit():
    return save_vit(Path(_scratch().name, "vit"))


@cache
def bert():
    from transformers import BertConfig, BertModel, BertTokenizer

    folder, tokens = Path(_scratch().name, "bert"), ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    filled(BertModel(BertConfig(vocab_size=len(tokens), **SIZES))).save_pretrained(folder)
    BertTokenizer(vocab={token: at for at, token in enumerate(tokens)}).save_pretrained(folder)
    return str(folder)


def sentences(each=20):
    """Texts of 3 to 8 words, and their labels. Most of a text's words begin with its label."""
    draw = random.Random(0)
    return [
        (" ".join(draw.choices(WORDS + [label + end for end in "xyz"] * 20, k=draw.randint(3, 8))), label)
        for label in "abcdef"
        for _ in range(each)
    ]


def write_table(path, rows, header=("text", "label")):
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return str(path)


@cache
def table():
    return write_table(Path(_scratch().name, "texts.csv"), sentences())


def on_images(method, **more):
    """Settings for `make_spec`. In the names of `more`, two underscores stand for a dot."""
    settings = {"method.name": method, "model.name": "transformers", "model.arch": vit(), "data.per_class": 6}
    prompts = method in ON_A_TRANSFORMER and method not in ON_LORA
    settings |= {"method.blocks": 2} if prompts else {"model.lora": 2}
    settings |= {"method.shared": 1} if method == "dualprompt" else {}
    settings |= {"method.components": 2} if method == "coda-prompt" else {}
    settings |= {"lambda.penalty": 20} if method == "ewc-lora" else {}
    return settings | {key.replace("__", "."): value for key, value in more.items()}


def on_text(method, **more):
    text = {"data.name": "table", "data.root": table(), "data.tokens": 12, "model.arch": bert()}
    return on_images(method) | text | {key.replace("__", "."): value for key, value in more.items()}
