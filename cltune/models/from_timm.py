"""timm's image models as backbones. timm is optional, so it is imported only when one is built."""

from contextlib import nullcontext
from typing import Any
from unittest.mock import patch

from torch import nn

from cltune.errors import OptionError, suggest
from cltune.models.constants import mark_loaded
from cltune.models.lora import DEFAULT_LAYERS, Evaluating, add_lora, check_reached, unfuse
from cltune.models.resizing import Resize
from cltune.models.vision import OwnNormalization, VisionBackbone, colour_or_grey, own_normalization
from cltune.options import Count, Side
from cltune.support.downloads import NOT_NOW, may_download
from cltune.support.notices import first_line


def timm_model(
    input_shape: tuple[int, ...],
    arch: str,
    pretrained: bool = False,
    size: Side | None = None,
    normalize: OwnNormalization = None,
    lora: Count | None = None,
    lora_layers: tuple[str, ...] | None = None,
) -> nn.Module:
    """Any timm model by name, such as resnet18.a1_in1k, pretrained or not. Needs the extra cltune[timm]."""
    try:
        import timm
    except ImportError:
        raise OptionError("model.name", "timm is not installed. Run: pip install timm") from None
    if lora and not pretrained:
        raise OptionError("model.lora", "would freeze random weights. Set model.pretrained = true.")
    arch = arch.lower().removeprefix("timm/")
    own_size = colour_or_grey(input_shape, arch)
    published = timm.list_pretrained()
    if arch not in published and (pretrained or arch not in timm.list_models()):
        # Without its tag, a name would mean whichever weights this version of timm prefers.
        if tagged := [name for name in published if name.startswith(f"{arch}.")]:
            raise OptionError("model.arch", f"name the weights too, as in {tagged[0]!r}.")
        known = published if pretrained else [*timm.list_models(), *published]
        raise OptionError("model.arch", f"timm has no model {arch!r}. {suggest(arch, known)}")
    fixed = getattr(timm.get_pretrained_cfg(arch), "fixed_input_size", False)
    settings: dict[str, Any] = {"img_size": size} if fixed and size else {}
    offline = pretrained and not may_download.get()
    try:
        with patch("huggingface_hub.constants.HF_HUB_OFFLINE", True) if offline else nullcontext():
            net = timm.create_model(arch, pretrained=pretrained, num_classes=0, **settings)
    except Exception as error:  # the hub's client and its HTTP library share no narrower type
        key = "model.pretrained" if pretrained else "model.arch"
        raise OptionError(
            key, f"timm cannot load {arch}: {NOT_NOW if offline else first_line(error)}"
        ) from None
    config = vars(net)["pretrained_cfg"]
    mode = "bilinear" if config["interpolation"] == "bilinear" else "bicubic"
    if size or not (pretrained or fixed):
        resize = Resize((size, size) if size else own_size, mode)
    else:
        crop = min(config.get("crop_pct") or 1.0, 1.0) if pretrained else 1.0
        resize = Resize(tuple(config["input_size"][1:]), mode, crop, config.get("crop_mode") == "squash")
    normalization = own_normalization((config["mean"], config["std"]), pretrained, normalize)
    if lora and set(lora_layers or DEFAULT_LAYERS) & {"query", "key", "value"}:
        unfuse(net)
    if pretrained:
        mark_loaded(net)
    if lora:
        add_lora(net, lora, lora_layers)
    backbone = VisionBackbone(Evaluating(net) if lora else net, resize, normalization, channels_last=False)
    backbone.capturable = False  # its many architectures have not been checked for state in Python
    if lora:
        check_reached(backbone, input_shape)
    return backbone
