"""transformers' encoders of images and of text as backbones. transformers is optional."""

import inspect
from pathlib import Path
from typing import Annotated, Any

import torch
from PIL import Image
from torch import Tensor, nn

from cltune.errors import OptionError
from cltune.models.constants import mark_loaded
from cltune.models.hub import Checkpoint
from cltune.models.lora import Evaluating, add_lora, check_reached
from cltune.models.resizing import Resize
from cltune.models.vision import Normalization, VisionBackbone, colour_or_grey
from cltune.options import Count, Implied, Side

PADDING = -1  # in place of a token
_COLOUR = (50, 100, 200)
_BILINEAR = 2  # Pillow's number for that filter
# The revision stands for a folder, which can therefore be moved.
NameOrFolder = Annotated[
    str, Implied(lambda options: Path(options["arch"]).is_absolute() and options["arch"])
]


def transformers_model(
    input_shape: tuple[int, ...],
    arch: NameOrFolder,
    revision: str | None = None,
    size: Side | None = None,
    normalize: bool = True,
    lora: Count | None = None,
    lora_layers: tuple[str, ...] | None = None,
) -> nn.Module:
    """An image or text encoder of the Hugging Face hub or a folder. Needs the extra cltune[transformers]."""
    checkpoint = Checkpoint.find(arch, revision)
    backbone: Any
    if checkpoint.reads_text():
        backbone = TextEncoder(net := _weights(checkpoint))
    else:
        colour_or_grey(input_shape, arch)
        processor = checkpoint.load("AutoImageProcessor")
        published = _normalization(processor, arch) if normalize else None
        encoder = ImageEncoder(net := _weights(checkpoint))
        backbone = VisionBackbone(encoder, _resize(processor, size), published, False)
    if lora:
        add_lora(net, lora, lora_layers)
        check_reached(backbone, input_shape)
    backbone.capturable = False
    return backbone


class ImageEncoder(Evaluating):
    """The features are what the model pools, or else its class token, or else the mean over positions."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__(net)
        stretches = "interpolate_pos_encoding" in inspect.signature(net.forward).parameters
        self.settings = {"interpolate_pos_encoding": True} if stretches else {}
        self.class_token = any("cls_token" in name for name, _ in net.named_parameters())

    def forward(self, x: Tensor) -> Tensor:
        output = self.net(pixel_values=x, **self.settings)
        if "pooler_output" in output:
            return output["pooler_output"]
        if (states := output["last_hidden_state"]).ndim == 4:
            return states.mean((2, 3))
        return states[:, 0] if self.class_token else states.mean(1)


class TextEncoder(Evaluating):
    """Takes token ids that end in PADDING. The features are the mean over the real tokens."""

    def forward(self, x: Tensor) -> Tensor:
        x = x[:, : int((x != PADDING).sum(1).max())].long()
        real = x != PADDING
        states = self.net(input_ids=x.clamp(min=0), attention_mask=real.long())["last_hidden_state"]
        return (states * real[..., None]).sum(1) / real.sum(1, keepdim=True)


def _weights(checkpoint: Checkpoint) -> nn.Module:
    # Otherwise its configuration could name kernels on the hub, which transformers would fetch and run.
    own_code = dict.fromkeys(("attn_implementation", "experts_implementation"))
    with torch.random.fork_rng(devices=[]):  # what loading draws must not change a seed's matrices and head
        net, found = checkpoint.load("AutoModel", dtype=torch.float32, output_loading_info=True, **own_code)
    if hasattr(getattr(net, "pooler", None), "dense"):  # a layer for the task of pretraining, often untrained
        net.pooler = None
    if hasattr(net.config, "mask_ratio"):  # MAE would go on hiding random patches
        net.config.mask_ratio = 0.0
    if missing := sorted(set(found["missing_keys"]) & net.state_dict().keys()):
        raise OptionError("model.arch", f"{checkpoint.arch} lacks {len(missing)} weights, as {missing[0]}.")
    mark_loaded(net)
    return net


def _normalization(processor: Any, arch: str) -> Normalization | None:
    """The processor's mean and deviation, once it is clear that it does nothing else to a colour."""
    published = (processor.image_mean, processor.image_std) if getattr(processor, "do_normalize", 0) else None
    mean, deviation = map(torch.tensor, published or (0, 1))
    pixels = processor(Image.new("RGB", (64, 64), _COLOUR), return_tensors="pt")["pixel_values"][0]
    if not torch.allclose(pixels.mean((1, 2)), (torch.tensor(_COLOUR) / 255 - mean) / deviation, atol=0.02):
        raise OptionError("model.arch", f"{arch} prepares its images in a way that cltune does not repeat.")
    return published


def _resize(processor: Any, size: int | None) -> Resize:
    """To `size`, or else as the model's own processor does it."""
    mode = "bilinear" if processor.resample == _BILINEAR else "bicubic"
    if size:
        return Resize((size, size), mode)
    scaled, kept = processor.size, processor.crop_size if getattr(processor, "do_center_crop", 0) else None
    short = scaled.get("shortest_edge")
    sides = (short, short) if short else (scaled["height"], scaled["width"])
    if kept:
        return Resize((kept["height"], kept["width"]), mode, kept["height"] / sides[0], squash=not short)
    # ConvNeXt's processor crops by a share, and squashes instead from 384 pixels on.
    share = getattr(processor, "crop_pct", None)
    squash = not short or bool(share and short >= 384)
    return Resize(sides, mode, 1.0 if squash else share or 1.0, squash)
